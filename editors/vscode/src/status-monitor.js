/** @file Long-polls the broker, to update the status bar and to report held messages. */

const { setTimeout: sleep } = require("node:timers/promises");
const { promptForApproval, showError } = require("./notifications.js");

const LONG_POLL_TIMEOUT_SECONDS = 20;
const POLL_DELAY_MS = 250;
const RETRY_DELAY_MS = 2000;

/** Polls for as long as the extension runs. It never restarts the broker, because that would undo `ncp stop`. */
async function monitorBroker(client, statusBarItem) {
  let team = null;
  let promptedMessageIds = new Set();
  while (true) {
    try {
      team = await fetchTeamState(client, team);
      statusBarItem.text = formatStatus(team);
      for (const message of team.held) {
        if (!promptedMessageIds.has(message.id)) promptForApproval(client, message).catch(showError);
      }
      promptedMessageIds = new Set(team.held.map(({ id }) => id));
      await sleep(POLL_DELAY_MS);
    } catch {
      team = null;
      statusBarItem.text = "NCP: stopped (click to start)";
      await sleep(RETRY_DELAY_MS);
    }
  }
}

/** Fetches the team state. Given a `previousTeam`, the broker responds only after a change or a timeout. */
function fetchTeamState(client, previousTeam) {
  if (!previousTeam) return client.callOperation("team", {});
  return client.callOperation("team", {
    after: previousTeam.next,
    version: previousTeam.version,
    wait_seconds: LONG_POLL_TIMEOUT_SECONDS,
  });
}

function formatStatus({ chats, held }) {
  const openChatCount = chats.filter(({ state }) => state !== "closed").length;
  const status = `NCP: ${openChatCount} ${openChatCount === 1 ? "chat" : "chats"}`;
  return held.length > 0 ? `${status}, ${held.length} held` : status;
}

module.exports = { monitorBroker };
