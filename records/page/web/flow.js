// All layers at one step, in the order in which they ran: where a signal dies or blows up.

import { lastStep, layers, nearest, page, seriesOf } from "./data.js";
import { appendInLots, brief, byId, html, note } from "./dom.js";
import { lineChart } from "./line_chart.js";
import { colour } from "./lines.js";
import { metricsByName } from "./overview.js";
import { valueScale } from "./scales.js";
import { linkTo, state, update } from "./state.js";

/** @import {Layer, Point} from "./data.js" */
/** @typedef {{layer: Layer, call: number, sides: Point[][][]}} Row Its points by direction and run. */

const isInPhase = (/** @type {{validation: boolean, output: number}} */ series) =>
  series.validation === page.validation && series.output === 0;

/**
 * @param {string} field
 * @returns {Row[]}
 */
function rowsOf(field) {
  const calls = [...layers.values()].flatMap((layer, position) => {
    // A layer whose outputs are not recorded comes last.
    const order = layer.order.length ? layer.order : [2 ** 32 + position];
    const own = seriesOf(layer).filter((series) => series.field === field && isInPhase(series));
    return order.slice(0, own.length ? 64 : 0).map((rank, call) => {
      const sides = [false, true].map((backward) =>
        page.runs.map((_, run) => {
          const series = own.find((each) => each.run === run && each.backward === backward);
          return series?.points.filter((point) => point.call === call) ?? [];
        }),
      );
      return { layer, call, sides, rank };
    });
  });
  return calls.sort((a, b) => a.rank - b.rank);
}

/**
 * @param {Row[]} rows
 * @param {number} step
 */
function signalsAt(rows, step) {
  const picked = rows.map((row) =>
    row.sides.map((runs) =>
      runs.map((points) => (points.length ? nearest(points, step) : undefined)),
    ),
  );
  const scales = [0, 1].map((side) =>
    valueScale(
      picked.flatMap((row) => row[side].map((point) => point?.value ?? 0)),
      true,
      3,
      100,
    ),
  );
  const level = (
    /** @type {Point | undefined} */ point,
    /** @type {number} */ side,
    /** @type {number} */ run,
  ) => {
    if (!point) return html("div", {}, ["–"]);
    const style = `${colour(page.runs.length > 1 ? run : side)};--share:${scales[side].at(point.value) || 0}%`;
    return html("div", { class: "level", style, title: String(point.value) }, [
      brief(point.value),
      point.bad && html("span", { class: "bad" }, [" ✕ NaN or infinity"]),
      html("small", {}, [
        page.runs.length > 1 && ` ${page.runs[run].name}`,
        point.step !== step && ` step ${point.step}`,
      ]),
    ]);
  };
  const heads = ["Layer", "Forward", "Backward"].map((head) => html("strong", {}, [head]));
  const list = html("div", {}, [html("div", { class: "signal" }, heads)]);
  appendInLots(list, [...rows.entries()], 1000, ([i, { layer, call }]) =>
    html("a", { class: "signal", ...linkTo({ view: "layers", layer: layer.path, step }) }, [
      html("span", { title: layer.path }, [
        layer.path || layer.name,
        html("small", {}, [` ${layer.type}`, layer.order.length > 1 && `, call ${call}`]),
      ]),
      ...picked[i].map((runs, side) =>
        html(
          "div",
          {},
          runs.map((point, run) => level(point, side, run)),
        ),
      ),
    ]),
  );
  return list;
}

/** @type {{rows: Row[], steps: number[], field: string} | undefined} */
let flow;
const signals = html("div");
const stepShown = html("output");
const stepSlider = html("input", {
  type: "range",
  min: 0,
  input: () => update({ step: flow?.steps[stepSlider.valueAsNumber] ?? -1 }),
});
const fieldChoice = html("select", { change: () => update({ field: fieldChoice.value }) });

function buildFlow() {
  const fields = new Set(
    [...layers.values()].flatMap((layer) =>
      seriesOf(layer)
        .filter(isInPhase)
        .map((series) => series.field),
    ),
  );
  fieldChoice.append(...[...fields].map((value) => html("option", { value }, [value])));
  const [name, series] = metricsByName.entries().next().value ?? [];
  byId("flow").append(
    html("h2", {}, ["All layers, in the order in which they ran"]),
    name && series ? lineChart(name, series) : "",
    html("div", { class: "bar" }, [
      html("label", {}, ["Step", stepSlider, stepShown]),
      html("label", {}, ["Field", fieldChoice]),
    ]),
    note("Bars show magnitudes on a logarithmic scale. A value from another step says so."),
    signals,
  );
}

export function showFlow() {
  if (!signals.isConnected) buildFlow();
  const fields = [...fieldChoice.options].map((option) => option.value);
  const field = [state.field, "std", ...fields].find((each) => fields.includes(each));
  if (field === undefined) return signals.replaceChildren(note("No layer is recorded."));
  if (flow?.field !== field) {
    const rows = rowsOf(field);
    const steps = new Set(rows.flatMap((row) => row.sides.flat(2).map((point) => point.step)));
    flow = { rows, field, steps: [...steps].sort((a, b) => a - b) };
  }
  if (flow.steps.length === 0) return signals.replaceChildren(note("No layer has this field."));
  const { step } = nearest(
    flow.steps.map((each) => ({ step: each })),
    state.step < 0 ? lastStep : state.step,
  );
  fieldChoice.value = field;
  stepSlider.max = String(flow.steps.length - 1);
  stepSlider.valueAsNumber = flow.steps.indexOf(step);
  stepSlider.ariaValueText = stepShown.value = String(step);
  signals.replaceChildren(signalsAt(flow.rows, step));
}
