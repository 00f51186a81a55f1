/** @file Hook that saves box positions, with an optimistic update. */

import { runMutation } from "../../actions.js";
import { useRef, useState } from "../../vendor/hooks.js";

/**
 * Returns `chats` with the positions that the broker has not yet confirmed, and a function that saves an array of
 * `{ chatId, x, y }`.
 */
export function useChatPositions(chats) {
  const [pendingPositions, setPendingPositions] = useState(new Map());
  const lastSaveRef = useRef(Promise.resolve());

  const isConfirmed = chats.every((chat) => {
    const position = pendingPositions.get(chat.id);
    return !position || (chat.x === position.x && chat.y === position.y);
  });
  if (pendingPositions.size > 0 && isConfirmed) setPendingPositions(new Map());

  function savePositions(positions) {
    const entries = positions.map(({ chatId, x, y }) => [chatId, { x, y }]);
    setPendingPositions(new Map([...pendingPositions, ...entries]));
    // The requests are chained so that they arrive in order while an arrow key repeats.
    const boxes = positions.map(({ chatId, x, y }) => [chatId, x, y]);
    lastSaveRef.current = lastSaveRef.current.then(() => runMutation("move", { boxes }));
  }

  const positionedChats = chats.map((chat) => ({ ...chat, ...pendingPositions.get(chat.id) }));
  return [positionedChats, savePositions];
}
