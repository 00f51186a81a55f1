/** @file The interactive canvas: a frame for each project, a box for each chat, and the links between chats. */

import { linkChats } from "../../actions.js";
import { EmptyState } from "../../components/placeholders.js";
import { html, toPixelStyle } from "../../html.js";
import { useRef, useState } from "../../vendor/hooks.js";
import { ChatBox } from "./chat-box.js";
import { ChatLinks, LinkPreview, MessageDots } from "./chat-links.js";
import { getPositionsAfterMove } from "./layout.js";
import { ProjectFrames } from "./project-frames.js";
import { useBoxDrag } from "./use-box-drag.js";

const DEFAULT_HINT = "Drag a chat onto another to draw a line. Select a line and press Delete to hang up.";
const NO_CHATS_TEXT =
  "Start Claude Code, Codex, Gemini CLI or OpenCode in a project, and it appears here. If it does not, see Agents.";

/** Draws `layout`, and handles moving, linking and selecting. */
export function Canvas({ team, layout, messageAnimations, openChatId, onOpenChat, onSavePositions }) {
  const surfaceRef = useRef();
  const [lastHoveredChatId, setLastHoveredChatId] = useState(null);
  const [linkSourceId, setLinkSourceId] = useState(null); // The first chat of a link that is made with two clicks.
  const [selectedLinkKey, setSelectedLinkKey] = useState(null);
  const { drag, getDragHandlers } = useBoxDrag(surfaceRef, layout.boxes, { onLink: createLink, onMove: moveBox });

  const boxes = offsetDraggedBox(layout.boxes, drag);
  const linkSource = boxes.get(linkSourceId)?.chat;
  const hint = linkSource
    ? `Choose the other end of a line from ${linkSource.address}, or press Escape.`
    : DEFAULT_HINT;

  function createLink(firstChatId, secondChatId) {
    linkChats(boxes.get(firstChatId).chat, boxes.get(secondChatId).chat);
  }

  function moveBox(chatId, offset) {
    onSavePositions(getPositionsAfterMove(boxes, chatId, offset));
  }

  function completeLink(targetChatId) {
    if (targetChatId !== linkSourceId) createLink(linkSourceId, targetChatId);
    setLinkSourceId(null);
  }

  function handleKeyDown(event) {
    if (event.key !== "Escape") return;
    setLinkSourceId(null);
    setSelectedLinkKey(null);
  }

  function handlePointerDown(event) {
    if (!event.target.closest(".line, .unlink-button")) setSelectedLinkKey(null);
  }

  function renderBox(box) {
    const chatId = box.chat.id;
    const onBodyClick = linkSource ? completeLink : onOpenChat;
    const onPortClick = linkSource ? completeLink : setLinkSourceId;
    const animation = messageAnimations.findLast(({ fromId, toId }) => fromId === chatId || toId === chatId);
    return html`
      <${ChatBox}
        key=${chatId}
        box=${box}
        isHighlighted=${[openChatId, linkSourceId, drag?.targetChatId].includes(chatId)}
        isDragging=${drag?.chatId === chatId && !drag.isLinking}
        animationKey=${animation?.key}
        bodyHandlers=${getDragHandlers(chatId, { isPort: false, onClick: onBodyClick })}
        portHandlers=${getDragHandlers(chatId, { isPort: true, onClick: onPortClick })}
        onMove=${moveBox}
        onHover=${() => setLastHoveredChatId(chatId)}
      />
    `;
  }

  if (boxes.size === 0) return html`<${EmptyState} title="No chat is open" text=${NO_CHATS_TEXT} />`;
  return html`
    <div class="canvas-container" onKeyDown=${handleKeyDown}>
      <div class="canvas" onPointerDown=${handlePointerDown}>
        <div class="surface" ref=${surfaceRef} style=${toPixelStyle(layout.size)}>
          <${ProjectFrames} frames=${layout.frames} projects=${team.projects} />
          ${Array.from(boxes.values(), renderBox)}
          <${ChatLinks}
            links=${team.lines}
            frames=${layout.frames}
            boxes=${boxes}
            messageAnimations=${messageAnimations}
            hoveredChatId=${lastHoveredChatId}
            selectedKey=${selectedLinkKey}
            onSelect=${setSelectedLinkKey}
          />
          <${MessageDots} animations=${messageAnimations} boxes=${boxes} />
          ${drag?.isLinking && html`<${LinkPreview} drag=${drag} boxes=${boxes} />`}
        </div>
      </div>
      <p class="hint" role="status">${hint}</p>
    </div>
  `;
}

/** Returns `boxes`, with the box that `drag` is moving at its current position. */
function offsetDraggedBox(boxes, drag) {
  if (!drag || drag.isLinking) return boxes;
  const box = boxes.get(drag.chatId);
  const movedBox = { ...box, left: box.left + drag.offset.x, top: box.top + drag.offset.y };
  return new Map(boxes).set(drag.chatId, movedBox);
}
