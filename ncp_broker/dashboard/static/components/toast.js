/** @file Notification of the last mutation's outcome. */

import { html, joinClassNames } from "../html.js";
import { updateStore } from "../store.js";
import { useEffect } from "../vendor/hooks.js";
import { InlineCodeText } from "./labels.js";

const AUTO_DISMISS_MS = 6000;

/** A live region that shows `toast`, if any. An error stays until the user dismisses it. */
export function Toast({ toast }) {
  useEffect(() => {
    if (!toast || toast.isError) return undefined;
    const timer = setTimeout(dismissToast, AUTO_DISMISS_MS);
    return () => clearTimeout(timer);
  }, [toast]);

  return html`
    <div class="toasts" role="status">
      ${toast && html`
        <p class=${joinClassNames("toast", toast.isError && "tone-danger")}>
          <span><${InlineCodeText} text=${toast.text} /></span>
          <button class="ghost" aria-label="Dismiss" onClick=${dismissToast}>×</button>
        </p>
      `}
    </div>
  `;
}

function dismissToast() {
  updateStore({ toast: null });
}
