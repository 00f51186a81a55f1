/** @file Promise-based timer. */

/** Resolves after `delayMs` milliseconds. */
export function sleep(delayMs) {
  return new Promise((resolve) => setTimeout(resolve, delayMs));
}
