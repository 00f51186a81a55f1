/** @file Inline text components. */

import { formatAge, formatIdentifier } from "../format.js";
import { html, joinClassNames } from "../html.js";
import { getChatColorStyle } from "../theme.js";

const STATUSES_BY_TONE_CLASS = {
  "tone-success": ["answered", "acknowledged", "approved", "verified", "current", "ok", "connected"],
  "tone-warning": ["held", "queued", "waiting", "stale", "lapsed", "major", "blocked", "commented"],
  "tone-danger": [
    "refused",
    "declined",
    "gone",
    "expired",
    "disputed",
    "changes_requested",
    "blocker",
    "fail",
    "dissent",
    "alert",
  ],
};

/** A chat's address, with a swatch of its color. */
export function ChatName({ chat }) {
  return html`<span class="chat-name" style=${getChatColorStyle(chat.id)}>${chat.address}</span>`;
}

/** A badge colored by `status`. Its text is `children`, or else the status. */
export function Tag({ status, children }) {
  const toneClass = Object.keys(STATUSES_BY_TONE_CLASS).find((name) => STATUSES_BY_TONE_CLASS[name].includes(status));
  return html`<span class=${joinClassNames("tag", toneClass)}>${children ?? formatIdentifier(status)}</span>`;
}

/** The age of `timestamp` (Unix seconds), with the full date as a tooltip. */
export function RelativeTime({ timestamp }) {
  const ageSeconds = Date.now() / 1000 - timestamp;
  const date = new Date(timestamp * 1000);
  return html`<time class="muted" title=${date.toLocaleString()}>${formatAge(ageSeconds)}</time>`;
}

/** NCP's own `text`, with the parts between backticks rendered as code. */
export function InlineCodeText({ text }) {
  return text.split("`").map((segment, index) => {
    const isCode = index % 2 === 1;
    return isCode ? html`<code>${segment}</code>` : segment;
  });
}
