/** @file Keeps the store's team state current by long-polling the broker. */

import { ApiError, sendQuery } from "./api.js";
import { sleep } from "./sleep.js";
import { getStoreState, updateStore } from "./store.js";

const LONG_POLL_TIMEOUT_SECONDS = 20;
const VISIBLE_POLL_DELAY_MS = 10;
const HIDDEN_POLL_DELAY_MS = 1000;
const RETRY_DELAY_MS = 500;
const MESSAGE_ANIMATION_MS = 1100;
const HTTP_UNAUTHORIZED = 401;

/** Polls the `team` operation until the broker rejects the token. */
export async function pollTeamState() {
  let team = null;
  while (true) {
    try {
      team = await fetchTeamState(team);
      document.title = team.held.length > 0 ? `(${team.held.length}) NCP` : "NCP";
      updateStore({ team, connectionError: null, messageAnimations: startMessageAnimations(team.crossings) });
      await sleep(document.hidden ? HIDDEN_POLL_DELAY_MS : VISIBLE_POLL_DELAY_MS);
    } catch (error) {
      team = null;
      const isUnauthorized = error.status === HTTP_UNAUTHORIZED;
      const message = error instanceof ApiError ? error.message : null;
      updateStore({ connectionError: { isUnauthorized, message } });
      if (isUnauthorized) return;
      await sleep(RETRY_DELAY_MS);
    }
  }
}

/** Fetches the team state. Given a `previousTeam`, the broker responds only after a change or a timeout. */
function fetchTeamState(previousTeam) {
  if (!previousTeam) return sendQuery("team", {});
  return sendQuery("team", {
    after: previousTeam.next,
    version: previousTeam.version,
    wait_seconds: LONG_POLL_TIMEOUT_SECONDS,
  });
}

/** Returns the running animations plus one for each of `deliveries`, and schedules the removal of the new ones. */
function startMessageAnimations(deliveries) {
  const running = getStoreState().messageAnimations;
  if (document.hidden || deliveries.length === 0) return running;

  const started = deliveries.map(([messageId, fromId, toId]) => ({ key: `${messageId} ${toId}`, fromId, toId }));
  setTimeout(() => removeMessageAnimations(started), MESSAGE_ANIMATION_MS);
  const startedKeys = new Set(started.map(({ key }) => key));
  return [...running.filter(({ key }) => !startedKeys.has(key)), ...started];
}

function removeMessageAnimations(finished) {
  const running = getStoreState().messageAnimations;
  updateStore({ messageAnimations: running.filter((animation) => !finished.includes(animation)) });
}
