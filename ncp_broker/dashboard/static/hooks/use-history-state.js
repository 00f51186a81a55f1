/** @file Hook for state that survives a reload and back navigation. */

import { useLayoutEffect, useState } from "../vendor/hooks.js";

/** Like `useState`, but saves the value under `key` in the current history entry. */
export function useHistoryState(key, initialValue) {
  const [value, setValue] = useState(history.state?.[key] ?? initialValue);
  useLayoutEffect(() => {
    history.replaceState({ ...history.state, [key]: value }, "");
  }, [value]);
  return [value, setValue];
}
