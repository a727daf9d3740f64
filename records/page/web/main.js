// The header's controls, and which view is shown.

import { firstStep, lastStep } from "./data.js";
import { byId, html } from "./dom.js";
import { showFlow } from "./flow.js";
import { showLayer } from "./layer.js";
import { showMetrics } from "./overview.js";
import { followAddress, linkTo, onChange, state, update, views, zoom } from "./state.js";
import { focusSearch, showTree } from "./tree.js";

const tabs = Object.entries(views).map(([view, name]) => html("a", linkTo({ view }), [name]));
const logScale = html("input", {
  type: "checkbox",
  change: () => update({ log: logScale.checked }),
});
const smoothing = html("input", {
  type: "range",
  max: 0.99,
  step: 0.01,
  input: () => update({ smooth: smoothing.valueAsNumber }),
});
const stepsInView = html("span");
const resetZoom = html("button", { click: () => zoom(firstStep, lastStep) }, ["Show all"]);
const theme = html(
  "select",
  { "aria-label": "Theme", change: () => update({ theme: theme.value }) },
  ["", "light", "dark"].map((value) => html("option", { value }, [value || "auto"])),
);
byId("tabs").append(...tabs);
byId("controls").append(
  stepsInView,
  resetZoom,
  html("label", {}, [logScale, "Log scale"]),
  html("label", {}, ["Smoothing", smoothing]),
  theme,
);

let hasStarted = false;
onChange((before) => {
  const changed = (/** @type {(keyof typeof state)[]} */ ...keys) =>
    !hasStarted || keys.some((key) => before[key] !== state[key]);
  Object.keys(views).forEach((view, i) => {
    byId(view).hidden = view !== state.view;
    tabs[i].ariaCurrent = view === state.view ? "page" : null;
  });
  logScale.checked = state.log;
  smoothing.valueAsNumber = state.smooth;
  theme.value = state.theme;
  document.documentElement.style.colorScheme = theme.value;
  stepsInView.textContent = `Steps ${state.from} to ${state.to}`;
  resetZoom.disabled = state.from === firstStep && state.to === lastStep;
  if (changed("view", "layer")) scrollTo(0, 0);
  if (state.view === "overview" && changed("view", "metric")) showMetrics();
  if (state.view === "layers" && changed("view", "layer")) showLayer();
  if (state.view === "layers" && changed("view", "layer", "search"))
    showTree(before.search !== state.search);
  if (state.view === "flow" && changed("view", "step", "field")) showFlow();
  hasStarted = true;
});

// A finding's link changes its part of the address and keeps the rest, with its step in view.
addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest(".findings a");
  if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const place = new URLSearchParams(link.hash.slice(1));
  const step = Number(place.get("step"));
  const range = step < state.from || step > state.to ? { from: firstStep, to: lastStep } : {};
  update({ view: "layers", layer: place.get("layer") ?? "", search: "", step, ...range }, true);
});

addEventListener("keydown", (event) => {
  if (
    event.key !== "/" ||
    (event.target instanceof HTMLInputElement && event.target.type === "search")
  )
    return;
  event.preventDefault();
  if (state.view !== "layers") update({ view: "layers" }, true);
  focusSearch();
});

followAddress();
