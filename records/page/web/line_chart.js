// A chart of lines over the steps.

import { indexAt, nearest } from "./data.js";
import { brief, html, svg } from "./dom.js";
import { chart } from "./frame.js";
import { linesOf, marksOf, pathOf, smoothed } from "./lines.js";
import { valueScale } from "./scales.js";
import { state } from "./state.js";

/** @import {Point, Series} from "./data.js" */
/** @import {Line} from "./lines.js" */

/**
 * @param {Line} line
 * @param {string} text
 */
function keyOf(line, text) {
  return html("div", { class: line.dashed ? "key dashed" : "key", style: line.style }, [text]);
}

/**
 * With the neighbour on each side, if `margin` is 1.
 * @param {Point[]} points
 */
function inView(points, margin = 0) {
  return points.slice(
    Math.max(indexAt(points, state.from) - margin, 0),
    indexAt(points, state.to + 1) + margin,
  );
}

/**
 * The exact values at the step, or else at the line's nearest. A validation pass may have several.
 * @param {Line} line
 * @param {number} step
 */
function describeLine(line, step) {
  const own = nearest(line.points, step).step;
  const points = line.points.slice(indexAt(line.points, own), indexAt(line.points, own + 1));
  const values = points.slice(0, 8).map((point) => String(point.value));
  if (points.length > 8) values.push(`and ${points.length - 8} more`);
  const holdsNan = points.some((point) => point.bad && Number.isFinite(point.value));
  const remarks = `${own === step ? "" : ` (step ${own})`}${holdsNan ? " beside NaN or infinity" : ""}`;
  return keyOf(line, `${line.label ? `${line.label}: ` : ""}${values.join(", ")}${remarks}`);
}

/**
 * @param {string} title
 * @param {Series<Point>[]} series
 */
export function lineChart(title, series) {
  const lines = linesOf(series);
  const legend = lines.map((line) =>
    keyOf(line, `${line.label || "last"} ${brief(line.points[line.points.length - 1].value)}`),
  );
  const everyPoint = lines.flatMap((line) => line.points);
  if (everyPoint.some((point) => point.bad))
    legend.push(html("div", { class: "bad" }, ["✕ NaN or infinity"]));
  return chart(title, legend, ({ x, top, bottom }) => {
    const shown = lines.flatMap((line) => inView(line.points));
    const scaled = shown.length ? shown : lines.flatMap((line) => inView(line.points, 1));
    const { at, ticks } = valueScale(
      scaled.map((point) => point.value),
      state.log,
      bottom,
      top,
    );
    const shapes = lines.flatMap(({ points, style, dashed }) => {
      const path = (/** @type {string} */ kind, /** @type {Point[]} */ own) =>
        svg("path", {
          class: `line ${kind}`,
          style,
          d: pathOf(inView(own, 1), x, at, kind === "dots"),
        });
      const isSmoothed = state.smooth > 0 && !dashed;
      return [
        path(isSmoothed ? "raw" : dashed ? "dashed" : "", points),
        ...(isSmoothed ? [path("smooth", smoothed(points, state.smooth))] : []),
        ...(inView(points).length <= 40 ? [path("dots", points)] : []),
      ];
    });
    shapes.push(svg("path", { class: "mark", d: marksOf(shown, x) }));
    return {
      ticks,
      shapes,
      steps: [...new Set(shown.map((point) => point.step))].sort((a, b) => a - b),
      // The column decides, and among those close by the height, so that a spike can be hit.
      stepNear: (px, py) => {
        let best = { step: /** @type {number | undefined} */ (undefined), distance: Infinity };
        for (const { step, value, bad } of shown) {
          const rise = Math.min(Math.abs(at(value) - py) || 0, bad ? Math.abs(py - 5) : Infinity);
          const distance = Math.abs(x(step) - px) + rise / 20;
          if (distance < best.distance) best = { step, distance };
        }
        return best.step;
      },
      describe: (step) => lines.map((line) => describeLine(line, step)),
    };
  });
}
