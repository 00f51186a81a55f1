/** @file The box that represents one chat on the canvas. */

import { html, joinClassNames, toPixelStyle } from "../../html.js";
import { getChatColorStyle } from "../../theme.js";
import { BOX_SIZE } from "./geometry.js";

const KEYBOARD_STEP = 16;
const OFFSETS_BY_KEY = {
  ArrowLeft: { x: -KEYBOARD_STEP, y: 0 },
  ArrowRight: { x: KEYBOARD_STEP, y: 0 },
  ArrowUp: { x: 0, y: -KEYBOARD_STEP },
  ArrowDown: { x: 0, y: KEYBOARD_STEP },
};

/** A chat's summary, and the port from which links are drawn. It blinks whenever `animationKey` changes. */
export function ChatBox({ box, isHighlighted, isDragging, animationKey, bodyHandlers, portHandlers, onMove, onHover }) {
  const { chat, left, top } = box;

  function handleKeyDown(event) {
    const offset = OFFSETS_BY_KEY[event.key];
    if (!offset) return;
    event.preventDefault();
    onMove(chat.id, offset);
  }

  return html`
    <div
      class=${joinClassNames("box", chat.state, isHighlighted && "highlighted", isDragging && "dragging")}
      role="group"
      aria-label=${chat.address}
      style=${{ ...getChatColorStyle(chat.id), ...toPixelStyle({ left, top, ...BOX_SIZE }) }}
      onPointerEnter=${onHover}
      onFocusIn=${onHover}
    >
      <button
        class="box-body"
        aria-description="Opens its settings. The arrow keys move it."
        onKeyDown=${handleKeyDown}
        ...${bodyHandlers}
      >
        <${ChatSummary} chat=${chat} />
      </button>
      <button
        class="port"
        aria-label="Draw a line from ${chat.address}"
        title="Drag to another chat to draw a line"
        ...${portHandlers}
      />
      ${animationKey && html`<i key=${animationKey} class="blink" />`}
    </div>
  `;
}

function ChatSummary({ chat }) {
  const settings = [chat.role, chat.sending === "ask-first" && "asks first"].filter(Boolean);
  return html`
    <span class="row">
      <strong>${chat.label}${chat.machine && html` <span class="muted">on ${chat.machine}</span>`}</strong>
      <span class="indicators">
        <${Indicator} name="open" isOn=${chat.state !== "closed"} />
        <${Indicator} name="working" isOn=${chat.state === "working"} />
        <${Indicator} name="message" isOn=${chat.unread > 0} />
      </span>
    </span>
    <span class=${joinClassNames("title", !chat.title && "muted")}>${chat.title || "No title yet"}</span>
    <span class="row muted">
      <code>${chat.address}</code>
      <span class="state is-${chat.state}">${chat.state}</span>
    </span>
    <span class="row muted">
      <span>${chat.model}</span>
      <span class="state">${settings.join(", ")}</span>
    </span>
  `;
}

function Indicator({ name, isOn }) {
  const className = joinClassNames("indicator", isOn && `is-${name}`);
  return html`<i class=${className} role="img" title=${name} aria-label="${name}: ${isOn ? "yes" : "no"}" />`;
}
