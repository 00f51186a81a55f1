/** @file The template tag that components are written in, and helpers for `class` and `style` attributes. */

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

/** Builds Preact elements. Interpolated strings become text nodes and are never parsed as markup. */
export const html = htm.bind(h);

/** Joins the truthy `names` into a `class` attribute. */
export function joinClassNames(...names) {
  return names.filter(Boolean).join(" ");
}

/** Converts numeric `lengths` to a style object: `{ top: 4 }` becomes `{ top: "4px" }`. */
export function toPixelStyle(lengths) {
  const entries = Object.entries(lengths).map(([property, length]) => [property, `${length}px`]);
  return Object.fromEntries(entries);
}
