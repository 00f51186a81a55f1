/** @file The list of code reviews, and the side panel with one review. */

import { Panel } from "../../components/containers.js";
import { ChatName, RelativeTime, Tag } from "../../components/labels.js";
import { QueryResult } from "../../components/placeholders.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";

/** The first match applies, so that the `+++` and `---` headers are not styled as changes. */
const DIFF_LINE_RULES = [
  { pattern: /^diff --git /, className: "file" },
  { pattern: /^(\+\+\+ |--- |index |@@|\\ |new file|deleted file)/, className: "meta" },
  { pattern: /^\+/, className: "added" },
  { pattern: /^-/, className: "removed" },
];

/** A summary of each of `reviews`. `onSelect` receives the id of the one that is clicked. */
export function ReviewList({ reviews, selectedId, onSelect }) {
  if (reviews.length === 0) {
    return html`<p class="muted">None yet. Tell a chat to ask another for a review of its changes.</p>`;
  }
  return html`
    <ul class="notes">
      ${reviews.map((review) => html`
        <${ReviewItem} key=${review.id} review=${review} isCurrent=${review.id === selectedId} onSelect=${onSelect} />
      `)}
    </ul>
  `;
}

/** The request, replies and diff of the review `reviewId`. */
export function ReviewPanel({ reviewId, projectId, onClose }) {
  const query = useQuery("review", { id: reviewId }, projectId);
  return html`
    <${Panel} title="Review" isWide onClose=${onClose}>
      <${QueryResult} query=${query} render=${(review) => html`<${ReviewDetails} review=${review} />`} />
    <//>
  `;
}

function ReviewItem({ review, isCurrent, onSelect }) {
  return html`
    <li>
      <button class="list-button" aria-current=${isCurrent} onClick=${() => onSelect(review.id)}>
        <span class="agent-text line-clamp">${review.text}</span>
        <span class="row wrap muted">
          <${ChatName} chat=${review.from} />
          <span>round ${review.round}</span>
          <${Tag} status=${review.verdict} />
          <${RelativeTime} timestamp=${review.sent_at} />
        </span>
      </button>
    </li>
  `;
}

function ReviewDetails({ review }) {
  return html`
    <div class="row wrap">
      <${ChatName} chat=${review.from} />
      <${Tag} status=${review.verdict} />
    </div>
    <p class="agent-text">${review.text}</p>
    ${review.replies.map((reply) => html`<${ReviewReply} reply=${reply} />`)}
    <h3>Diff</h3>
    <${Diff} text=${review.diff} />
  `;
}

function ReviewReply({ reply }) {
  return html`
    <h3 class="row">
      <${ChatName} chat=${reply.from} />
      <${Tag} status=${reply.verdict ?? reply.state} />
    </h3>
    ${reply.text && html`<p class="agent-text">${reply.text}</p>`}
    <ul class="row-list">${reply.findings.map((finding) => html`<${Finding} finding=${finding} />`)}</ul>
  `;
}

function Finding({ finding }) {
  const lineSuffix = finding.line ? `:${finding.line}` : "";
  return html`
    <li class="finding">
      <${Tag} status=${finding.severity} />
      <code>${finding.file}${lineSuffix}</code>
      <span class="agent-text">${finding.text}</span>
    </li>
  `;
}

function Diff({ text }) {
  const lines = text.split("\n").map((line) => {
    const rule = DIFF_LINE_RULES.find(({ pattern }) => pattern.test(line));
    return html`<span class=${rule?.className}>${line}</span>`;
  });
  return html`<pre class="diff" tabindex="0" role="group" aria-label="Diff">${lines}</pre>`;
}
