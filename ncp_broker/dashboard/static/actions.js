/** @file User actions: running mutations, asking for confirmation, and the mutations that several views share. */

import { GLOBAL_PROJECT_ID, sendMutation } from "./api.js";
import { getStoreState, updateStore } from "./store.js";

/**
 * Calls an `operation` that writes, and reports the outcome in a toast.
 *
 * @param {string} operation
 * @param {object} args
 * @param {object} [options]
 * @param {number} [options.projectId]
 * @param {string | ((result: object) => string)} [options.successMessage] Without it, success shows no toast.
 * @returns {Promise<object | undefined>} The result, or undefined if the operation failed.
 */
export async function runMutation(operation, args, { projectId, successMessage } = {}) {
  try {
    const result = await sendMutation(operation, args, projectId);
    updateStore({
      mutationCount: getStoreState().mutationCount + 1,
      toast: createSuccessToast(successMessage, result),
    });
    return result;
  } catch (error) {
    updateStore({ toast: { text: error.message, isError: true } });
    return undefined;
  }
}

/**
 * Opens the confirmation dialog.
 *
 * @param {{title: string, text: string, confirmLabel: string, detail?: string, isDestructive?: boolean}} options
 * @returns {Promise<boolean>} Whether the user confirmed.
 */
export function requestConfirmation(options) {
  const { promise, resolve } = Promise.withResolvers();
  updateStore({ confirmation: { ...options, resolve } });
  return promise;
}

/** Lets two chats exchange messages. */
export function linkChats(firstChat, secondChat) {
  const args = { a: firstChat.address, b: secondChat.address };
  const successMessage = `Drew a line between ${firstChat.address} and ${secondChat.address}.`;
  return runMutation("link", args, { projectId: GLOBAL_PROJECT_ID, successMessage });
}

/** Removes the link between two chats. */
export function unlinkChats(firstChat, secondChat) {
  const args = { a: firstChat.address, b: secondChat.address };
  const successMessage = `Hung up ${firstChat.address} and ${secondChat.address}.`;
  return runMutation("hangup", args, { projectId: GLOBAL_PROJECT_ID, successMessage });
}

/** Releases the claims that `selector` matches: `{ ids }` by claim id, or `{ free }` by holder address. */
export function releaseClaims(selector, projectId) {
  return runMutation("claims", selector, { projectId, successMessage: "Freed. Its holder has been told." });
}

function createSuccessToast(successMessage, result) {
  if (!successMessage) return null;
  return { text: typeof successMessage === "function" ? successMessage(result) : successMessage };
}
