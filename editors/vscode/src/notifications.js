/** @file Editor notifications for errors and held messages. */

const vscode = require("vscode");

const MAX_TEXT_LENGTH = 600; // The editor truncates a longer notification without any indication.

/** Shows the message of `error`. Resolves when the notification closes. */
function showError(error) {
  return vscode.window.showErrorMessage(escapeLinks(`NCP: ${error.message}`));
}

/** Asks the user to allow or deny a held `message`, and sends the decision through `client`. */
async function promptForApproval(client, message) {
  const prompt = `${message.from} wants to send to ${message.to}: ${truncateText(message.text)}`;
  const choice = await vscode.window.showWarningMessage(escapeLinks(prompt), "Allow", "Deny");
  if (!choice) return;
  await client.callOperation(choice === "Allow" ? "allow" : "deny", { id: message.id });
}

function truncateText(text) {
  if (text.length <= MAX_TEXT_LENGTH) return text;
  return `${text.slice(0, MAX_TEXT_LENGTH)}… (the dashboard shows the rest)`;
}

/** The editor would render `[label](command:id)` in a notification as a link that runs the command. */
function escapeLinks(text) {
  return text.replaceAll("](", "] (");
}

module.exports = { promptForApproval, showError };
