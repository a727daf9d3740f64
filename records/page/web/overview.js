// The first view's metrics. Its findings and settings come with the page.

import { metrics } from "./data.js";
import { appendInLots, byId, html, note } from "./dom.js";
import { lineChart } from "./line_chart.js";
import { state, update } from "./state.js";

export const metricsByName = Map.groupBy(metrics, (series) => series.field);

const metricCharts = html("div", { class: "charts" });
const metricFilter = html("input", {
  type: "search",
  placeholder: "Find a metric",
  "aria-label": "Find a metric",
  input: () => update({ metric: metricFilter.value }),
});

export function showMetrics() {
  if (metricsByName.size === 0) return;
  if (!metricCharts.isConnected) {
    byId("metrics").append(
      html("h2", {}, ["Metrics"]),
      metricsByName.size > 12 ? metricFilter : "",
      note(
        "Drag over a chart to zoom, and click to choose a step. In a chart, the arrow keys read values, + and − zoom, and Esc shows all.",
      ),
      metricCharts,
    );
  }
  metricFilter.value = state.metric;
  const wanted = state.metric.trim().toLowerCase();
  const found = [...metricsByName].filter(([name]) => name.toLowerCase().includes(wanted));
  metricCharts.replaceChildren(found.length ? "" : note("No metric has that in its name."));
  appendInLots(metricCharts, found, 24, ([name, series]) => lineChart(name, series));
}
