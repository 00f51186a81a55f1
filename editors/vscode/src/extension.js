/** @file Entry point of the extension, which embeds NCP's dashboard and shows the broker's status. */

const vscode = require("vscode");
const { BrokerClient } = require("./broker-client.js");
const { openDashboardPanel } = require("./dashboard-panel.js");
const { showError } = require("./notifications.js");
const { monitorBroker } = require("./status-monitor.js");

const OPEN_COMMAND_ID = "ncp.open";

/** Registers the command and the status bar item, and connects to the broker in the background. */
function activate(context) {
  const client = new BrokerClient();

  const statusBarItem = vscode.window.createStatusBarItem();
  statusBarItem.text = "NCP";
  statusBarItem.tooltip = "Open the dashboard";
  statusBarItem.command = OPEN_COMMAND_ID;

  const openCommand = vscode.commands.registerCommand(OPEN_COMMAND_ID, () => openDashboard(client).catch(showError));
  context.subscriptions.push(statusBarItem, openCommand);
  statusBarItem.show();

  client
    .connect()
    .catch(showError)
    .then(() => monitorBroker(client, statusBarItem));
}

async function openDashboard(client) {
  await client.connect(); // The broker may have stopped since the last connection.
  await openDashboardPanel();
}

module.exports = { activate };
