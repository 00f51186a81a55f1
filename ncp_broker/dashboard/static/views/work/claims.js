/** @file The list of claims. */

import { releaseClaims } from "../../actions.js";
import { RelativeTime } from "../../components/labels.js";
import { html } from "../../html.js";

/** The `claims` of one project, each with a button that releases it. */
export function ClaimList({ claims, projectId }) {
  if (claims.length === 0) return html`<p class="muted">No chat holds a file or a resource.</p>`;
  return html`
    <ul class="row-list">
      ${claims.map((claim) => html`
        <${ClaimRow} key=${claim.holder + claim.worktree + claim.path} claim=${claim} projectId=${projectId} />
      `)}
    </ul>
  `;
}

function ClaimRow({ claim, projectId }) {
  const releaseClaim = () => releaseClaims({ ids: [claim.id] }, projectId);
  return html`
    <li>
      <span class="row wrap">
        <code>${claim.path}</code>
        <span>${claim.holder}</span>
        <span class="muted agent-text">${claim.reason}</span>
        <${RelativeTime} timestamp=${claim.created_at} />
      </span>
      <button aria-label="Free ${claim.path}" onClick=${releaseClaim}>Free</button>
    </li>
  `;
}
