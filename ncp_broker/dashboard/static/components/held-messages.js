/** @file Overlay in which the user allows or denies held messages. */

import { runMutation } from "../actions.js";
import { html } from "../html.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";

// When the list changes, a different card may move under the pointer, so Allow is disabled for this long.
const ALLOW_DELAY_MS = 1000;
const COUNTDOWN_INTERVAL_MS = 1000;

/** A card for each of the held `messages`, newest first. */
export function HeldMessages({ messages }) {
  const listKey = messages.map(({ id }) => id).join();
  const [stableListKey, setStableListKey] = useState();
  useEffect(() => {
    const timer = setTimeout(() => setStableListKey(listKey), ALLOW_DELAY_MS);
    return () => clearTimeout(timer);
  }, [listKey]);
  const canAllow = stableListKey === listKey;

  return html`
    <section class="held-messages" aria-label="Held messages" aria-live="polite" tabindex="-1">
      ${messages.toReversed().map((message) => html`
        <${HeldMessageCard} key=${message.id} message=${message} canAllow=${canAllow} />
      `)}
    </section>
  `;
}

function HeldMessageCard({ message, canAllow }) {
  const { totalSeconds, remainingSeconds } = useCountdown(message.seconds_left);
  const recipient = message.to === "*" ? "everyone" : message.to;

  function submitDecision(operation, event) {
    // The card is about to be removed, which would otherwise reset the focus to the body.
    event.target.closest(".held-messages").focus();
    runMutation(operation, { id: message.id });
  }

  function handleAllow(event) {
    if (canAllow) submitDecision("allow", event);
  }

  return html`
    <article class="card">
      <header>
        <h2>${message.from} → ${recipient}</h2>
        <span class="muted" role="timer">${remainingSeconds} s left</span>
      </header>
      <p class="agent-text" tabindex="0">${message.text}</p>
      <progress aria-label="Time left" max=${totalSeconds} value=${remainingSeconds} />
      <div class="actions">
        <button onClick=${(event) => submitDecision("deny", event)}>Deny</button>
        <button class="primary" aria-disabled=${!canAllow} onClick=${handleAllow}>Allow</button>
      </div>
    </article>
  `;
}

/** Counts down from the value that `initialSeconds` had in the first render. */
function useCountdown(initialSeconds) {
  const { startTime, totalSeconds } = useRef({ startTime: Date.now(), totalSeconds: initialSeconds }).current;
  const [, setTickCount] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => {
      if (!document.hidden) setTickCount((tickCount) => tickCount + 1);
    }, COUNTDOWN_INTERVAL_MS);
    return () => clearInterval(timer);
  }, []);

  const elapsedSeconds = (Date.now() - startTime) / 1000;
  return { totalSeconds, remainingSeconds: Math.max(0, Math.round(totalSeconds - elapsedSeconds)) };
}
