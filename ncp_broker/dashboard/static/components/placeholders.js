/** @file Components for content that is empty, loading or unavailable. */

import { html } from "../html.js";
import { InlineCodeText } from "./labels.js";

/** A centered explanation of why there is nothing to show. */
export function EmptyState({ title, text }) {
  return html`
    <div class="empty-state">
      <strong>${title}</strong>
      <p><${InlineCodeText} text=${text} /></p>
    </div>
  `;
}

/** The error or loading indicator of a `useQuery` result, or `render(data)` once the data has arrived. */
export function QueryResult({ query, render }) {
  if (query.error) {
    return html`<p class="error-message" role="alert"><${InlineCodeText} text=${query.error.message} /></p>`;
  }
  if (!query.data) return html`<p class="loading muted">Loading…</p>`;
  return render(query.data);
}
