/** @file The modal dialog that `requestConfirmation` opens. */

import { html } from "../html.js";
import { updateStore } from "../store.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { InlineCodeText } from "./labels.js";

const CONFIRMED_RETURN_VALUE = "yes";

/** Shows `confirmation`, and resolves its promise when the dialog closes. */
export function ConfirmDialog({ confirmation }) {
  const { title, text, detail, confirmLabel, isDestructive, resolve } = confirmation;
  const dialogRef = useRef();
  useLayoutEffect(() => {
    dialogRef.current.showModal();
  }, []);

  function handleClose() {
    resolve(dialogRef.current.returnValue === CONFIRMED_RETURN_VALUE);
    updateStore({ confirmation: null });
  }

  return html`
    <dialog ref=${dialogRef} aria-labelledby="dialog-title" onClose=${handleClose}>
      <h2 id="dialog-title">${title}</h2>
      <p><${InlineCodeText} text=${text} /></p>
      ${detail && html`<pre tabindex="0">${detail}</pre>`}
      <div class="actions">
        <button autofocus onClick=${() => dialogRef.current.close()}>Cancel</button>
        <button
          class=${isDestructive ? "danger" : "primary"}
          onClick=${() => dialogRef.current.close(CONFIRMED_RETURN_VALUE)}
        >
          ${confirmLabel}
        </button>
      </div>
    </dialog>
  `;
}
