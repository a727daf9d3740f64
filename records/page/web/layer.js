// One layer's view: its outputs, gradients, parameters and operators.

import { histogramsOf, layers, seriesOf } from "./data.js";
import { byId, html, note } from "./dom.js";
import { histogramChart } from "./histogram_chart.js";
import { lineChart } from "./line_chart.js";
import { labelOf } from "./lines.js";
import { metricsByName } from "./overview.js";
import { linkTo, state } from "./state.js";

/** @import {Layer, Point, Series} from "./data.js" */

/**
 * The layer with this path, or else the nearest that holds it.
 * @param {string} path
 */
export function layerAt(path) {
  let own = path;
  while (own && !layers.has(own))
    own = own.slice(0, Math.max(own.lastIndexOf("."), own.lastIndexOf("::"), 0));
  return layers.get(own);
}

/**
 * @param {string} tensor Empty for the output.
 * @param {boolean} backward
 */
function headingOf(tensor, backward) {
  if (tensor) return backward ? `Gradient of ${tensor}` : `Parameter ${tensor}`;
  return backward ? "Gradient of the output" : "Output";
}

/**
 * Counts that never change need no chart.
 * @param {string} name
 * @param {Series<Point>[]} series
 */
function isDull(name, series) {
  const first = series[0].points[0].value;
  const isCount = ["count", "zeros", "nans", "infs"].includes(name);
  return (
    isCount &&
    series.every(({ points }) => points.every((point) => point.value === first && !point.bad))
  );
}

/**
 * @param {Layer} layer
 * @param {string} prefix Of the headings.
 */
function sectionsOf(layer, prefix) {
  const tensorOf = (/** @type {string} */ field) =>
    field.slice(0, Math.max(field.lastIndexOf("/"), 0));
  const lines = Map.groupBy(seriesOf(layer), (series) =>
    headingOf(tensorOf(series.field), series.backward),
  );
  const histograms = Map.groupBy(histogramsOf(layer), (series) =>
    headingOf(series.field, series.backward),
  );
  const headings = [...new Set([...lines.keys(), ...histograms.keys()])];
  const rank = (/** @type {string} */ heading) => heading.replace(/^(Parameter|Gradient of) /, "");
  const outputs = [headingOf("", false), headingOf("", true)].filter((heading) =>
    headings.includes(heading),
  );
  const tensors = [
    ...Map.groupBy(
      headings.filter((heading) => !outputs.includes(heading)),
      rank,
    ).values(),
  ];
  return [...outputs, ...tensors.flat()].flatMap((heading) => {
    const fields = [
      ...Map.groupBy(lines.get(heading) ?? [], ({ field }) =>
        field.slice(field.lastIndexOf("/") + 1),
      ),
    ];
    const dull = fields.filter(([name, series]) => isDull(name, series));
    return [
      html("h3", {}, [prefix + heading]),
      note(
        dull.map(([name, series]) => `${name} is always ${series[0].points[0].value}`).join(", "),
      ),
      html("div", { class: "charts" }, [
        ...fields
          .filter((field) => !dull.includes(field))
          .map(([name, series]) => lineChart(name, series)),
        ...(histograms.get(heading) ?? []).map((series) =>
          histogramChart(`histogram ${labelOf(series, false)}`.trim(), series.points),
        ),
      ]),
    ];
  });
}

/** @param {string} path */
function findingsAt(path) {
  const own = [...document.querySelectorAll("#overview .findings li")].filter((item) => {
    const link = new URLSearchParams(item.querySelector("a")?.hash.slice(1));
    return (layerAt(link.get("layer") ?? "")?.path ?? "") === path;
  });
  return html(
    "ul",
    { class: "findings" },
    own.map((item) => item.cloneNode(true)),
  );
}

export function showLayer() {
  const layer = layerAt(state.layer);
  const operators = layer?.children.filter((child) => child.name.startsWith("::")) ?? [];
  const sections = layer
    ? [...sectionsOf(layer, ""), ...operators.flatMap((op) => sectionsOf(op, `${op.name}: `))]
    : [];
  const loss = layer?.path ? undefined : metricsByName.get("loss");
  byId("layer").replaceChildren(
    html("h2", {}, [layer?.path || "(root)", " ", html("small", {}, [layer?.type])]),
    note(state.layer !== (layer?.path ?? "") && `Nothing is recorded at '${state.layer}' itself.`),
    findingsAt(layer?.path ?? ""),
    note(
      html("a", linkTo({ view: "flow" }), [html("u", {}, ["See all layers at the chosen step"])]),
    ),
    loss ? html("div", { class: "charts" }, [lineChart("loss", loss)]) : "",
    ...(sections.length
      ? sections
      : [note("This module has no series of its own. Choose one in the tree.")]),
  );
}
