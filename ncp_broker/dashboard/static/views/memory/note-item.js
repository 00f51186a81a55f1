/** @file The summary of one note. */

import { RelativeTime, Tag } from "../../components/labels.js";
import { formatIdentifier } from "../../format.js";
import { html, joinClassNames } from "../../html.js";

/** A list item that calls `onSelect` with the id of `note`. `children` are shown below the metadata. */
export function NoteItem({ note, isCurrent, onSelect, children }) {
  const isSuperseded = note.state === "superseded";
  return html`
    <li>
      <button class="list-button" aria-current=${isCurrent} onClick=${() => onSelect(note.chunk_id)}>
        <span class=${joinClassNames("agent-text line-clamp", isSuperseded && "muted")}>${note.content}</span>
        <${NoteMetadata} note=${note} />
        ${children}
      </button>
    </li>
  `;
}

/** The trust, author, layer, age and status tags of `note`. */
export function NoteMetadata({ note }) {
  return html`
    <span class="row wrap muted">
      <span class="trust" title="Trust"><i style=${{ "--fill-ratio": note.trust }} />${note.trust.toFixed(2)}</span>
      <span>${note.written_by}</span>
      <span>${formatIdentifier(note.layer)}</span>
      <${RelativeTime} timestamp=${note.created_at} />
      ${note.src === "user_verified" && html`<${Tag} status="verified">confirmed<//>`}
      ${note.verified && html`<${Tag} status="verified">signed<//>`}
      ${note.scope !== "project" && html`<${Tag} status=${note.scope} />`}
      ${note.state && note.state !== "current" && html`<${Tag} status=${note.state} />`}
      ${note.disputed && html`<${Tag} status="disputed" />`}
      ${note.disputes && html`<${Tag} status="disputed">disputes your note<//>`}
      ${note.stale.length > 0 && html`<${Tag} status="stale">stale: ${note.stale.join(", ")}<//>`}
    </span>
  `;
}
