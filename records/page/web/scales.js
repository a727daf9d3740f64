// Maps values to pixels, and chooses the ticks.

import { brief } from "./dom.js";

/** @typedef {{at: (value: number) => number, ticks: [number, string][]}} Scale Ticks are in pixels. */

/**
 * About `count` round numbers within the range.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 * @param {number} least The smallest distance between them.
 */
export function roundNumbers(low, high, count, least = 0) {
  const rough = high / count - low / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const distance = Math.max(least, power * ([1, 2, 5].find((n) => n * power >= rough) ?? 10));
  const first = Math.ceil(low / distance);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * distance).filter(
    (n) => n <= high,
  );
}

/**
 * Where a value lies on the axis, or NaN if it has no place there.
 * @param {number} value
 * @param {boolean} log
 */
export function onAxis(value, log) {
  const position = log ? Math.log10(Math.abs(value)) : value;
  return Number.isFinite(position) ? position : Number.NaN;
}

/**
 * @param {Iterable<number>} values
 * @param {boolean} log
 * @param {number} bottom The pixel of the lowest.
 * @param {number} top
 * @returns {Scale}
 */
export function valueScale(values, log, bottom, top) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    const position = onAxis(value, log);
    if (position < low) low = position;
    if (position > high) high = position;
  }
  if (low > high) return { at: () => Number.NaN, ticks: [] };
  if (low === high) {
    const margin = log ? 0.5 : Math.abs(low) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  // Halves, since the whole range may overflow.
  const at = (/** @type {number} */ value) =>
    bottom + ((onAxis(value, log) / 2 - low / 2) / (high / 2 - low / 2)) * (top - bottom);
  let marks = roundNumbers(low, high, 5);
  if (log && high - low < 1) marks = roundNumbers(10 ** low, 10 ** high, 5);
  else if (log) {
    const powers = roundNumbers(Math.floor(low), high, 5, 1).map((power) => 10 ** power);
    marks = high - low < 3 ? powers.flatMap((power) => [power, 3 * power]) : powers;
    marks = marks.filter((mark) => onAxis(mark, true) >= low && onAxis(mark, true) <= high);
  }
  return { at, ticks: marks.map((mark) => [at(mark), brief(mark, 7)]) };
}
