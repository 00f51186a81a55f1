/** @file One message and its delivery states. */

import { formatIdentifier } from "../format.js";
import { html, joinClassNames } from "../html.js";
import { getChatColorStyle } from "../theme.js";
import { ChatName, RelativeTime, Tag } from "./labels.js";

/** A message card. It has a delete button if `onDelete` is given. */
export function Message({ message, isOutgoing, isTruncated, onDelete }) {
  const typeLabel = message.type === "ask" ? message.detail : formatIdentifier(message.type);
  return html`
    <article class=${joinClassNames("message", isOutgoing && "outgoing")} style=${getChatColorStyle(message.from.id)}>
      <div class="row">
        <${ChatName} chat=${message.from} />
        <${Tag} status=${message.type}>${typeLabel}<//>
        ${Boolean(message.verified) && html`<${Tag} status="verified">signed<//>`}
        <${RelativeTime} timestamp=${message.sent_at} />
        ${onDelete && html`
          <button class="ghost" aria-label="Delete this message" title="Delete" onClick=${onDelete}>×</button>
        `}
      </div>
      <p class=${joinClassNames("agent-text", isTruncated && "line-clamp")}>${message.text}</p>
      <div class="row wrap muted">
        ${message.to.map(({ address, state }) => html`
          <span>to ${address} <${DeliveryStateTag} state=${state} /></span>
        `)}
      </div>
    </article>
  `;
}

/** The `state` of a message's delivery to one recipient. */
export function DeliveryStateTag({ state }) {
  return html`<${Tag} status=${state}>${state === "acknowledged" ? "read" : state}<//>`;
}
