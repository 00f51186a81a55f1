/** @file Geometry of the boxes on the canvas. All lengths are in CSS pixels. */

/**
 * @typedef {object} Box
 * @property {object} chat
 * @property {number} x The position within the project's frame, which is what the broker stores.
 * @property {number} y
 * @property {number} left The position on the canvas.
 * @property {number} top
 */

export const BOX_SIZE = { width: 236, height: 112 };

/** Returns the center of `box` in canvas coordinates. */
export function getBoxCenter(box) {
  return { x: box.left + BOX_SIZE.width / 2, y: box.top + BOX_SIZE.height / 2 };
}

/** Returns whether `box` contains a point in canvas coordinates. */
export function containsPoint(box, { x, y }) {
  return x >= box.left && x <= box.left + BOX_SIZE.width && y >= box.top && y <= box.top + BOX_SIZE.height;
}
