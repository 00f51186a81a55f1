/** @file Layout of the project frames on the canvas. */

import { placeBoxes } from "./box-placement.js";
import { BOX_SIZE } from "./geometry.js";

// With more chats than this in a frame, a link between every pair would obscure the boxes.
const MAX_SPARSE_CHAT_COUNT = 6;
const FRAME_PADDING = { horizontal: 28, top: 60, bottom: 28 };
const FRAME_GAP = 24;

/**
 * Groups `chats` into one frame for each project, and wraps the frames into rows that fit `availableWidth`.
 *
 * @returns {{frames: object[], boxes: Map<number, import("./geometry.js").Box>, size: {width: number, height: number}}}
 *   `boxes` is keyed by chat id.
 */
export function computeLayout(chats, availableWidth) {
  const maxBoxX = availableWidth - 2 * (FRAME_GAP + FRAME_PADDING.horizontal) - BOX_SIZE.width;
  const frames = [];
  const boxes = new Map();
  const size = { width: 0, height: FRAME_GAP };
  let left = FRAME_GAP;
  let top = FRAME_GAP;

  for (const [projectId, projectChats] of Map.groupBy(chats, (chat) => chat.project)) {
    const isDense = projectChats.length > MAX_SPARSE_CHAT_COUNT;
    const placedBoxes = placeBoxes(projectChats, { projectId, maxBoxX, isDense });
    const { width, height } = measureFrame(placedBoxes);

    const isFirstInRow = left === FRAME_GAP;
    if (!isFirstInRow && left + width + FRAME_GAP > availableWidth) {
      left = FRAME_GAP;
      top = size.height;
    }

    frames.push({ projectId, chats: projectChats, isDense, bounds: { left, top, width, height } });
    for (const box of placedBoxes) {
      boxes.set(box.chat.id, {
        ...box,
        left: left + FRAME_PADDING.horizontal + box.x,
        top: top + FRAME_PADDING.top + box.y,
      });
    }

    left += width + FRAME_GAP;
    size.width = Math.max(size.width, left);
    size.height = Math.max(size.height, top + height + FRAME_GAP);
  }
  return { frames, boxes, size };
}

/**
 * Returns the positions to save after the box of `chatId` moves by `offset`. They include the other boxes of its
 * project, which would otherwise fill the vacated slot on the next page load.
 */
export function getPositionsAfterMove(boxes, chatId, offset) {
  const projectId = boxes.get(chatId).chat.project;
  const projectBoxes = [...boxes.values()].filter((box) => box.chat.project === projectId);
  return projectBoxes.map(({ chat, x, y }) => {
    if (chat.id !== chatId) return { chatId: chat.id, x, y };
    return { chatId, x: Math.max(0, Math.round(x + offset.x)), y: Math.max(0, Math.round(y + offset.y)) };
  });
}

function measureFrame(boxes) {
  const contentWidth = Math.max(...boxes.map((box) => box.x)) + BOX_SIZE.width;
  const contentHeight = Math.max(...boxes.map((box) => box.y)) + BOX_SIZE.height;
  return {
    width: contentWidth + 2 * FRAME_PADDING.horizontal,
    height: contentHeight + FRAME_PADDING.top + FRAME_PADDING.bottom,
  };
}
