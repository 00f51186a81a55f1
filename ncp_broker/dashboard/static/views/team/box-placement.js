/** @file Placement of the boxes within one project's frame. */

import { BOX_SIZE } from "./geometry.js";

const SPARSE_CELL_SIZE = { width: BOX_SIZE.width + 84, height: BOX_SIZE.height + 76 };
const DENSE_CELL_SIZE = { width: BOX_SIZE.width + 24, height: BOX_SIZE.height + 20 };
// A box closer than this to another would be hidden by it, so it gets a new position.
const MIN_SEPARATION = { width: 8, height: 8 };

// Automatic positions are cached so that boxes do not move when other chats open or close.
const cachesByProjectId = new Map();

/** Discards the automatic positions of a project, so that its boxes are placed again. */
export function clearAutomaticPositions(projectId) {
  cachesByProjectId.delete(projectId);
}

/** Returns `{ chat, x, y }` for each of `chats`: its saved position, its cached one, or the first free grid slot. */
export function placeBoxes(chats, { projectId, maxBoxX, isDense }) {
  const columnCount = countColumns(maxBoxX, isDense);
  const automaticPositions = getAutomaticPositions(projectId, columnCount, isDense);
  const positions = new Map();

  for (const chat of chats) {
    const position = chat.x === null ? automaticPositions.get(chat.id) : { x: chat.x, y: chat.y };
    if (position && !hasCollision(position, positions, MIN_SEPARATION)) positions.set(chat.id, position);
  }

  const freeSlots = generateGridSlots(columnCount, isDense).filter((slot) => !hasCollision(slot, positions, BOX_SIZE));
  for (const chat of chats) {
    if (positions.has(chat.id)) continue;
    const slot = freeSlots.next().value;
    positions.set(chat.id, slot);
    automaticPositions.set(chat.id, slot);
  }

  return chats.map((chat) => ({ chat, ...positions.get(chat.id) }));
}

function countColumns(maxBoxX, isDense) {
  // A sparse grid needs half a cell more, for its staggered rows.
  const cellCount = isDense ? maxBoxX / DENSE_CELL_SIZE.width + 1 : maxBoxX / SPARSE_CELL_SIZE.width + 0.5;
  return Math.max(1, Math.floor(cellCount));
}

/** Returns a project's cached positions by chat id. The cache is reset when the grid changes. */
function getAutomaticPositions(projectId, columnCount, isDense) {
  let cache = cachesByProjectId.get(projectId);
  if (cache?.columnCount !== columnCount || cache.isDense !== isDense) {
    cache = { columnCount, isDense, positions: new Map() };
    cachesByProjectId.set(projectId, cache);
  }
  return cache.positions;
}

function hasCollision(candidate, positions, { width, height }) {
  return positions.values().some(({ x, y }) => Math.abs(x - candidate.x) < width && Math.abs(y - candidate.y) < height);
}

/** Yields the slots of a square that grows until it has `columnCount` columns, and then row by row without end. */
function* generateGridSlots(columnCount, isDense) {
  const cellSize = isDense ? DENSE_CELL_SIZE : SPARSE_CELL_SIZE;
  const isStaggered = !isDense && columnCount > 1; // Staggered rows let links pass between the boxes.

  function getSlot(column, row) {
    const columnOffset = isStaggered && row % 2 === 1 ? 0.5 : 0;
    return { x: (column + columnOffset) * cellSize.width, y: row * cellSize.height };
  }

  for (let edgeIndex = 0; ; edgeIndex++) {
    if (edgeIndex < columnCount) {
      for (let row = 0; row < edgeIndex; row++) yield getSlot(edgeIndex, row);
    }
    const lastColumn = Math.min(edgeIndex, columnCount - 1);
    for (let column = 0; column <= lastColumn; column++) yield getSlot(column, edgeIndex);
  }
}
