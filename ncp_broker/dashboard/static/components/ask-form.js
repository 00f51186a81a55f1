/** @file Form in which the user sends an ask to one chat or to all. */

import { runMutation } from "../actions.js";
import { html } from "../html.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { Select, toOption } from "./controls.js";

/** The recipient that stands for every chat. */
export const BROADCAST_ADDRESS = "*";

/** Sends an ask to one of `chats`. The recipient follows `suggestedRecipient` until the user starts typing. */
export function AskForm({ chats, projectId, suggestedRecipient, onSent }) {
  const [recipient, setRecipient] = useState(suggestedRecipient ?? chats[0].address);
  const [isSending, setIsSending] = useState(false);
  const textareaRef = useRef();
  useLayoutEffect(() => {
    if (suggestedRecipient && !textareaRef.current.value) setRecipient(suggestedRecipient);
  }, [suggestedRecipient]);

  async function handleSubmit(event) {
    event.preventDefault();
    if (isSending) return;
    setIsSending(true);
    const textarea = textareaRef.current;
    const args = { to: recipient, message: textarea.value, wait_seconds: 0 };
    const result = await runMutation("ncp_ask", args, { projectId, successMessage: formatSentMessage });
    if (result) {
      textarea.value = "";
      onSent?.(recipient);
    }
    setIsSending(false);
  }

  const options = listRecipientOptions(chats, recipient);
  const hasSeveralChats = options.length > 2; // One option is the broadcast.
  return html`
    <form class="ask" onSubmit=${handleSubmit}>
      ${hasSeveralChats && html`
        <${Select} label="To" value=${recipient} options=${options} onChange=${setRecipient} />
      `}
      <textarea
        ref=${textareaRef}
        name="message"
        rows="1"
        required
        aria-label="Your question"
        placeholder="Ask a question…"
        onKeyDown=${submitOnEnter}
      />
      <button class="primary">Ask</button>
    </form>
  `;
}

function listRecipientOptions(chats, recipient) {
  const options = chats.map(({ address }) => toOption(address));
  options.push({ value: BROADCAST_ADDRESS, label: "every chat" });
  // A recipient that has closed stays selected, so that the ask never goes to a different chat.
  if (!options.some(({ value }) => value === recipient)) {
    options.unshift({ value: recipient, label: `${recipient} (closed)` });
  }
  return options;
}

function formatSentMessage({ asks }) {
  const detail = asks.length === 1 ? asks[0].detail : null;
  return `Asked. ${detail ?? ""} The answer will be in Conversations.`;
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}
