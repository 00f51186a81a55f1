/** @file Titled containers. */

import { html, joinClassNames } from "../html.js";
import { useEffect, useRef } from "../vendor/hooks.js";

/** A bordered section. `aside` is shown opposite the title. */
export function Card({ title, aside, children }) {
  return html`
    <section class="card">
      <header><h2>${title}</h2>${aside}</header>
      ${children}
    </section>
  `;
}

/** A side panel that takes the focus when it opens, restores it when it closes, and closes on Escape. */
export function Panel({ title, isWide, onClose, children }) {
  const titleRef = useRef();
  useEffect(() => {
    const previousFocus = document.activeElement;
    titleRef.current.focus();
    return () => {
      if (document.activeElement === document.body) previousFocus.focus();
    };
  }, []);

  function handleKeyDown(event) {
    if (event.key === "Escape") onClose();
  }

  return html`
    <aside class=${joinClassNames("panel", isWide && "wide")} aria-labelledby="panel-title" onKeyDown=${handleKeyDown}>
      <header>
        <h2 id="panel-title" tabindex="-1" ref=${titleRef}>${title}</h2>
        <button class="ghost" aria-label="Close" onClick=${onClose}>×</button>
      </header>
      ${children}
    </aside>
  `;
}
