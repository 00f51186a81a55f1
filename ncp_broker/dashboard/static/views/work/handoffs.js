/** @file The list of handoffs. */

import { ChatName, RelativeTime, Tag } from "../../components/labels.js";
import { formatCount } from "../../format.js";
import { html } from "../../html.js";

/** The chats that stopped with unfinished work, followed by the written `handoffs`. */
export function HandoffList({ handoffs, stoppedChats }) {
  if (handoffs.length === 0 && stoppedChats.length === 0) {
    return html`
      <p class="muted">None yet. A chat writes one, or leaves one behind when it stops with work in hand.</p>
    `;
  }
  return html`
    ${stoppedChats.map((chat) => html`<${StoppedChat} chat=${chat} />`)}
    ${handoffs.map((handoff) => html`<${Handoff} handoff=${handoff} />`)}
  `;
}

function Handoff({ handoff }) {
  const recipients = handoff.to.map(({ address }) => address).join(", ");
  return html`
    <article class="handoff">
      <div class="row wrap muted">
        <${ChatName} chat=${handoff.from} />
        <span>to ${recipients}</span>
        ${handoff.taken_by
          ? html`<${Tag} status="ok">taken by ${handoff.taken_by.address}<//>`
          : html`<${Tag} status="waiting" />`}
        <${RelativeTime} timestamp=${handoff.sent_at} />
      </div>
      <p class="agent-text">${handoff.text}</p>
    </article>
  `;
}

function StoppedChat({ chat }) {
  return html`
    <article class="handoff">
      <div class="row wrap muted">
        <${ChatName} chat=${chat.from} />
        <${Tag} status="waiting">${chat.state}, with work in hand<//>
        <${RelativeTime} timestamp=${chat.seen_at} />
      </div>
      ${chat.title && html`<p class="agent-text">${chat.title}</p>`}
      <${PathSummary} noun="changed file" paths=${chat.files} />
      <${PathSummary} noun="claim" paths=${chat.claims} />
      <p class="muted">Tell another chat to take over from ${chat.from.address}.</p>
    </article>
  `;
}

function PathSummary({ noun, paths }) {
  if (paths.length === 0) return null;
  return html`<p class="agent-text line-clamp muted">${formatCount(paths.length, noun)}: ${paths.join(", ")}</p>`;
}
