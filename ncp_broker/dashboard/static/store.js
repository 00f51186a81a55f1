/** @file The dashboard's global state. Subscribers are not notified while the tab is hidden, so nothing renders. */

import { useLayoutEffect, useState } from "./vendor/hooks.js";

/**
 * @typedef {object} State
 * @property {?object} team The latest result of the `team` operation.
 * @property {{key: string, fromId: number, toId: number}[]} messageAnimations Messages moving across the canvas.
 * @property {?{isUnauthorized: boolean, message: ?string}} connectionError `message` is null after a network failure.
 * @property {number} mutationCount The number of successful mutations. Queries refetch when it changes.
 * @property {?{text: string, isError?: boolean}} toast The outcome of the last mutation.
 * @property {?object} confirmation The open confirmation dialog; see `requestConfirmation`.
 */

/** @type {State} */
let state = {
  team: null,
  messageAnimations: [],
  connectionError: null,
  mutationCount: 0,
  toast: null,
  confirmation: null,
};
const subscribers = new Set();

document.addEventListener("visibilitychange", notifySubscribers);

/** Returns the current state, for use outside components. */
export function getStoreState() {
  return state;
}

/** Merges `changes` into the state. */
export function updateStore(changes) {
  state = { ...state, ...changes };
  notifySubscribers();
}

/** Returns the state, and re-renders the component when it changes. */
export function useStore() {
  const [snapshot, setSnapshot] = useState(state);
  useLayoutEffect(() => {
    subscribers.add(setSnapshot);
    return () => subscribers.delete(setSnapshot);
  }, []);
  return snapshot;
}

function notifySubscribers() {
  if (document.hidden) return;
  for (const subscriber of subscribers) {
    subscriber({ ...state }); // A new object forces a render, which also refreshes relative times.
  }
}
