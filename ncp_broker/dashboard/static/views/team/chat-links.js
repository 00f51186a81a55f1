/** @file The links between chats on the canvas ("lines" in the interface), and the messages animated along them. */

import { unlinkChats } from "../../actions.js";
import { html, joinClassNames, toPixelStyle } from "../../html.js";
import { getChatColorStyle } from "../../theme.js";
import { getBoxCenter } from "./geometry.js";
import { routeLink } from "./link-routing.js";

/** The `links`. In a dense frame, an automatic link is shown only while it is hovered, selected or in use. */
export function ChatLinks({ links, frames, boxes, messageAnimations, hoveredChatId, selectedKey, onSelect }) {
  const denseProjectIds = new Set(frames.filter(({ isDense }) => isDense).map(({ projectId }) => projectId));
  const activeKeys = new Set(messageAnimations.map(({ fromId, toId }) => getLinkKey(fromId, toId)));

  function isVisible([firstId, secondId, kind]) {
    if (kind === "drawn" || !denseProjectIds.has(boxes.get(firstId).chat.project)) return true;
    const key = getLinkKey(firstId, secondId);
    return firstId === hoveredChatId || secondId === hoveredChatId || key === selectedKey || activeKeys.has(key);
  }

  return links.filter(isVisible).map(([firstId, secondId, kind]) => {
    const key = getLinkKey(firstId, secondId);
    return html`
      <${ChatLink}
        key=${key}
        firstBox=${boxes.get(firstId)}
        secondBox=${boxes.get(secondId)}
        boxes=${boxes}
        kind=${kind}
        isSelected=${key === selectedKey}
        onSelect=${() => onSelect(key)}
      />
    `;
  });
}

/** A dot that moves from sender to recipient for each of `animations`. */
export function MessageDots({ animations, boxes }) {
  const visibleAnimations = animations.filter(
    ({ fromId, toId }) => fromId !== toId && boxes.has(fromId) && boxes.has(toId),
  );
  return visibleAnimations.map(({ key, fromId, toId }) => {
    const { path } = routeLink(boxes.get(fromId), boxes.get(toId), boxes);
    return html`<i key=${key} class="dot" style=${{ ...getChatColorStyle(fromId), offsetPath: `path("${path}")` }} />`;
  });
}

/** The dashed line that follows the pointer while `drag` draws a link. */
export function LinkPreview({ drag, boxes }) {
  const start = getBoxCenter(boxes.get(drag.chatId));
  const end = drag.targetChatId ? getBoxCenter(boxes.get(drag.targetChatId)) : drag.point;
  return html`<svg class="link-layer pending"><path d="M${start.x},${start.y}L${end.x},${end.y}" /></svg>`;
}

function ChatLink({ firstBox, secondBox, boxes, kind, isSelected, onSelect }) {
  const firstChat = firstBox.chat;
  const secondChat = secondBox.chat;
  const { path, midpoint } = routeLink(firstBox, secondBox, boxes);
  const midpointStyle = toPixelStyle({ left: midpoint.x, top: midpoint.y });
  const isPaused = firstChat.state === "closed" || secondChat.state === "closed";
  const endpointsLabel = `between ${firstChat.address} and ${secondChat.address}`;

  async function removeLink() {
    const result = await unlinkChats(firstChat, secondChat);
    if (result) focusChatBox(firstChat);
  }

  function handleKeyDown(event) {
    if (event.key === "Delete" || event.key === "Backspace") removeLink();
  }

  return html`
    <svg class=${joinClassNames("link-layer", isSelected && "selected")}>
      <g
        class=${joinClassNames("line", kind, isPaused && "paused")}
        role="button"
        tabindex="0"
        aria-label="${isPaused ? "Paused line" : "Line"} ${endpointsLabel}"
        aria-description="Delete hangs up."
        onFocus=${onSelect}
        onClick=${onSelect}
        onKeyDown=${handleKeyDown}
      >
        <path class="hit-area" d=${path} />
        <path d=${path} />
      </g>
    </svg>
    ${isPaused && !isSelected && html`<span class="link-label" style=${midpointStyle}>paused</span>`}
    ${isSelected && html`
      <button
        class="unlink-button"
        style=${midpointStyle}
        aria-label="Hang up the line ${endpointsLabel}"
        onClick=${removeLink}
      >
        ×
      </button>
    `}
  `;
}

/** Returns a key that is the same for both directions of a link. */
function getLinkKey(firstId, secondId) {
  return `${Math.min(firstId, secondId)} ${Math.max(firstId, secondId)}`;
}

function focusChatBox(chat) {
  document.querySelector(`.box[aria-label="${CSS.escape(chat.address)}"] .box-body`)?.focus();
}
