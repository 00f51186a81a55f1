/** @file Hook for dragging on the canvas. Dropping a box on another links them; dropping it elsewhere moves it. */

import { useRef, useState } from "../../vendor/hooks.js";
import { containsPoint } from "./geometry.js";

const DRAG_THRESHOLD = 4; // A pointer that moves no more pixels than this has clicked.
const PRIMARY_BUTTON = 0;

/**
 * @typedef {object} Drag
 * @property {number} chatId The chat at which the drag started.
 * @property {number} [targetChatId] The other chat under the pointer.
 * @property {boolean} isLinking Whether the drag draws a link instead of moving the box.
 * @property {{x: number, y: number}} point The pointer in canvas coordinates.
 * @property {{x: number, y: number}} offset The pointer's displacement since the start.
 */

/**
 * Tracks drags of `boxes` within the element of `surfaceRef`.
 *
 * @returns {{drag: ?Drag, getDragHandlers: Function}} The drag in progress, and a factory of the event handlers that
 *   make an element draggable. A drag from a port can only link.
 */
export function useBoxDrag(surfaceRef, boxes, { onLink, onMove }) {
  const [drag, setDrag] = useState(null);
  const gestureRef = useRef(null);

  function getCanvasPoint(event) {
    const { left, top } = surfaceRef.current.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  function computeDrag(event) {
    const { chatId, isPort, startPoint } = gestureRef.current;
    const point = getCanvasPoint(event);
    const targetBox = boxes.values().find((box) => box.chat.id !== chatId && containsPoint(box, point));
    return {
      chatId,
      targetChatId: targetBox?.chat.id,
      isLinking: isPort || targetBox !== undefined,
      point,
      offset: { x: point.x - startPoint.x, y: point.y - startPoint.y },
    };
  }

  function getDragHandlers(chatId, { isPort, onClick }) {
    return {
      onPointerDown(event) {
        if (event.button !== PRIMARY_BUTTON) return;
        event.currentTarget.setPointerCapture(event.pointerId);
        gestureRef.current = { chatId, isPort, startPoint: getCanvasPoint(event), isPressed: true, hasMoved: false };
      },

      onPointerMove(event) {
        const gesture = gestureRef.current;
        if (!gesture?.isPressed) return;
        const currentDrag = computeDrag(event);
        if (Math.hypot(currentDrag.offset.x, currentDrag.offset.y) > DRAG_THRESHOLD) gesture.hasMoved = true;
        if (gesture.hasMoved) setDrag(currentDrag);
      },

      onPointerUp(event) {
        const gesture = gestureRef.current;
        if (!gesture?.isPressed || !gesture.hasMoved) return;
        const { targetChatId, offset } = computeDrag(event);
        if (targetChatId !== undefined) {
          onLink(chatId, targetChatId);
        } else if (!isPort) {
          onMove(chatId, offset);
        }
      },

      onLostPointerCapture() {
        // The gesture is kept because the click event that follows reads `hasMoved`.
        if (gestureRef.current) gestureRef.current.isPressed = false;
        setDrag(null);
      },

      onClick(event) {
        const isKeyboardClick = event.detail === 0;
        if (isKeyboardClick || !gestureRef.current?.hasMoved) onClick(chatId);
      },
    };
  }

  // The dragged chat can disappear during the drag.
  return { drag: drag && boxes.has(drag.chatId) ? drag : null, getDragHandlers };
}
