/** @file Pagination that the thread list and the message log share. */

import { LoadMoreButton } from "../../components/controls.js";
import { html } from "../../html.js";

export const INITIAL_LIMIT = 50;
const MAX_LIMIT = 1000;

/** A button that loads earlier threads or messages. */
export function LoadEarlierButton({ label, limit, onLimitChange }) {
  return html`
    <${LoadMoreButton}
      label=${label}
      limit=${limit}
      maxLimit=${MAX_LIMIT}
      maxLimitText="Search to find earlier ones."
      onLimitChange=${onLimitChange}
    />
  `;
}
