// A tensor's histograms over the steps: a column for each, darker where more of its values lie.

import { indexAt, nearest } from "./data.js";
import { brief, html } from "./dom.js";
import { chart } from "./frame.js";
import { state } from "./state.js";

/** @import {Bin, Histogram} from "./data.js" */

// So many powers of two lie on each side of the zeros. Smaller values join the last.
const octaves = 16;

/**
 * @param {Bin} bin
 * @param {number} largest The power of two that bounds all values.
 * @returns {[number, number]} The bin's edges, from -1 to 1.
 */
function extentOf({ low, high }, largest) {
  const gap = 0.06;
  if (low === high) return [-gap / 2, gap / 2];
  const away = (/** @type {number} */ size) =>
    Math.max(1 + (Math.log2(size) - largest) / octaves, 0);
  const outer = Math.max(away(Math.max(-low, high)), 0.25 / octaves);
  const inner = away(Math.min(Math.abs(low), Math.abs(high)));
  const [near, far] = [gap + inner * (1 - gap), gap + outer * (1 - gap)];
  return high > 0 ? [near, far] : [-far, -near];
}

/**
 * @param {string} title
 * @param {Histogram[]} all
 */
export function histogramChart(title, all) {
  // The calls of a step make one column.
  const points = [...Map.groupBy(all, (point) => point.step)].map(([step, calls]) => {
    const alike = Map.groupBy(
      calls.flatMap((call) => call.bins),
      (bin) => `${bin.low} ${bin.high}`,
    );
    const bins = [...alike.values()].map((same) => ({
      ...same[0],
      count: same.reduce((sum, bin) => sum + bin.count, 0),
    }));
    return { step, bins, total: bins.reduce((sum, bin) => sum + bin.count, 0) };
  });
  return chart(title, [], ({ left, right, top, bottom, x }) => {
    const shown = points.slice(
      Math.max(indexAt(points, state.from) - 1, 0),
      indexAt(points, state.to + 1) + 1,
    );
    let largest = -140;
    for (const { bins } of shown) {
      for (const { low, high } of bins)
        largest = Math.max(largest, Math.ceil(Math.log2(Math.max(-low, high))));
    }
    const y = (/** @type {number} */ extent) => top + ((1 - extent) / 2) * (bottom - top);
    const canvas = html("canvas", { width: right, height: bottom });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.fillStyle = "#1e88d2";
    shown.forEach(({ step, bins }, i) => {
      // A column reaches half of the way to its neighbours.
      const start = Math.round(
        Math.max(i > 0 ? (x(step) + x(shown[i - 1].step)) / 2 : x(step) - 4, left),
      );
      const end = Math.round(
        i + 1 < shown.length ? (x(step) + x(shown[i + 1].step)) / 2 : x(step) + 4,
      );
      const most = Math.max(...bins.map((bin) => bin.count));
      for (const bin of end > start ? bins : []) {
        const [low, high] = extentOf(bin, largest).map((extent) => Math.round(y(extent)));
        context.globalAlpha = 0.08 + 0.92 * Math.sqrt(bin.count / most);
        context.fillRect(start, high, end - start, low - high);
      }
    });
    const edges = [0, octaves / 2].flatMap((down) => [
      2 ** (largest - down),
      -(2 ** (largest - down)),
    ]);
    const steps = shown
      .map((point) => point.step)
      .filter((step) => step >= state.from && step <= state.to);
    return {
      backdrop: canvas,
      shapes: [],
      steps,
      ticks: [
        [y(0), "0"],
        ...edges.map((size) => {
          const extent = extentOf({ low: 0, high: Math.abs(size), count: 0 }, largest)[1];
          return /** @type {[number, string]} */ ([y(Math.sign(size) * extent), brief(size, 2)]);
        }),
      ],
      stepNear: (px) => steps.toSorted((a, b) => Math.abs(x(a) - px) - Math.abs(x(b) - px))[0],
      // Without a pointer, the fullest bin.
      describe: (step, py) => {
        const { bins, total } = nearest(points, step);
        const distance = (/** @type {Bin} */ bin) => {
          const [low, high] = extentOf(bin, largest);
          return py === undefined ? -bin.count : Math.abs(y((low + high) / 2) - py);
        };
        const bin = bins.toSorted((a, b) => distance(a) - distance(b))[0];
        if (!bin) return [html("div", {}, ["no finite value"])];
        const range =
          bin.low === bin.high ? "are zero" : `lie from ${brief(bin.low)} to ${brief(bin.high)}`;
        return [html("div", {}, [`${bin.count} of ${total} values ${range}`])];
      },
    };
  });
}
