/** @file Form controls. An `options` prop is an array of `{ value, label }`. */

import { html } from "../html.js";
import { useEffect, useLayoutEffect, useState } from "../vendor/hooks.js";

const SEARCH_DEBOUNCE_MS = 120;
const LIMIT_GROWTH_FACTOR = 3;

/** Returns an option that is labeled with its own `value`. */
export function toOption(value) {
  return { value, label: value };
}

/** A labeled drop-down list. */
export function Select({ label, value, options, onChange }) {
  return html`
    <label class="field">
      <span>${label}</span>
      <select value=${value} onChange=${(event) => onChange(event.target.value)}>
        ${options.map((option) => html`<option value=${option.value}>${option.label}</option>`)}
      </select>
    </label>
  `;
}

/** A row of toggle buttons, of which one is pressed. */
export function SegmentedControl({ label, value, options, onChange }) {
  return html`
    <div class="segmented-control" role="group" aria-label=${label}>
      ${options.map((option) => html`
        <button aria-pressed=${option.value === value} onClick=${() => onChange(option.value)}>${option.label}</button>
      `)}
    </div>
  `;
}

/** A button that raises a list's `limit`. At `maxLimit`, it is replaced by `maxLimitText`. */
export function LoadMoreButton({ label, limit, maxLimit, maxLimitText, onLimitChange }) {
  if (limit >= maxLimit) return html`<p class="muted">${maxLimitText}</p>`;
  const nextLimit = Math.min(maxLimit, limit * LIMIT_GROWTH_FACTOR);
  return html`<button onClick=${() => onLimitChange(nextLimit)}>${label}</button>`;
}

/** A search field that calls `onSearch` with its trimmed text, debounced. An empty `value` clears it. */
export function SearchInput({ label, value, onSearch }) {
  const [text, setText] = useState(value);
  useLayoutEffect(() => {
    if (!value) setText("");
  }, [value]);
  useEffect(() => {
    const timer = setTimeout(() => onSearch(text.trim()), SEARCH_DEBOUNCE_MS);
    return () => clearTimeout(timer);
  }, [text]);

  return html`
    <input
      class="search"
      type="search"
      maxlength="500"
      aria-label=${label}
      placeholder=${label}
      value=${text}
      onInput=${(event) => setText(event.target.value)}
    />
  `;
}
