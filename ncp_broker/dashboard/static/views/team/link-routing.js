/** @file Routing of a link between two boxes, around the other boxes. */

import { containsPoint, getBoxCenter } from "./geometry.js";

const CURVE_SEGMENT_COUNT = 40;
const CANVAS_MARGIN = 4;
const MIN_BEND = 150;
const MAX_BEND = 570;
const BEND_STEP = 30;

/**
 * Routes a link from the edge of `fromBox` to the edge of `toBox`. Both directions give the same curve.
 *
 * @returns {{path: string, midpoint: {x: number, y: number}}} `path` is SVG path data.
 */
export function routeLink(fromBox, toBox, boxes) {
  const isReversed = fromBox.chat.id >= toBox.chat.id;
  const [startBox, endBox] = isReversed ? [toBox, fromBox] : [fromBox, toBox];
  const obstacles = [...boxes.values()].filter((box) => box !== fromBox && box !== toBox);

  const curve = findUnobstructedCurve(getBoxCenter(startBox), getBoxCenter(endBox), obstacles);
  const points = trimToBoxEdges(curve, startBox, endBox);
  if (isReversed) points.reverse();

  const coordinates = points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`);
  return { path: `M${coordinates.join("L")}`, midpoint: points[Math.floor(points.length / 2)] };
}

/** Returns the least bent curve that stays on the canvas and avoids `obstacles`, or else a straight line. */
function findUnobstructedCurve(start, end, obstacles) {
  for (const bend of generateBends()) {
    const curve = sampleCurve(start, end, bend);
    if (curve.every((point) => isUnobstructed(point, obstacles))) return curve;
  }
  return sampleCurve(start, end, 0);
}

function* generateBends() {
  yield 0;
  for (let bend = MIN_BEND; bend <= MAX_BEND; bend += BEND_STEP) {
    yield bend;
    yield -bend;
  }
}

function isUnobstructed(point, obstacles) {
  const isOnCanvas = point.x > CANVAS_MARGIN && point.y > CANVAS_MARGIN;
  return isOnCanvas && !obstacles.some((box) => containsPoint(box, point));
}

/** Samples the quadratic Bézier curve whose control point is `bend` pixels to the side of the straight line. */
function sampleCurve(start, end, bend) {
  const deltaX = end.x - start.x;
  const deltaY = end.y - start.y;
  const length = Math.hypot(deltaX, deltaY) || 1;
  return Array.from({ length: CURVE_SEGMENT_COUNT + 1 }, (_, index) => {
    const progress = index / CURVE_SEGMENT_COUNT;
    const normalOffset = (2 * progress * (1 - progress) * bend) / length;
    return {
      x: start.x + deltaX * progress - deltaY * normalOffset,
      y: start.y + deltaY * progress + deltaX * normalOffset,
    };
  });
}

/** Removes the points inside the two boxes, except one at each end so that the curve touches them. */
function trimToBoxEdges(points, startBox, endBox) {
  const isOutside = (point) => !containsPoint(startBox, point) && !containsPoint(endBox, point);
  const firstIndex = Math.max(0, points.findIndex(isOutside) - 1);
  const lastIndex = points.findLastIndex(isOutside) + 1;
  return points.slice(firstIndex, lastIndex + 1);
}
