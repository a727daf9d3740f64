// What the reader is looking at. It lives in the address, so that links, reloads and Back work.

import { firstStep, lastStep, page } from "./data.js";

export const views = { overview: "Overview", layers: "Layers", flow: "All layers", table: "Table" };

const defaults = {
  view: "overview",
  layer: "",
  step: -1, // The chosen one, if any.
  from: firstStep,
  to: lastStep,
  log: page.log,
  smooth: 0,
  search: "",
  metric: "",
  field: "",
  theme: "",
};

/** @typedef {typeof defaults} State */

export const state = { ...defaults };

/** @type {((before: State) => void)[]} */
const listeners = [];

/** @param {(before: State) => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

function readAddress() {
  const before = { ...state };
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [key, fallback] of Object.entries(defaults)) {
    const text = given.get(key) ?? String(fallback);
    const number = text && Number.isFinite(Number(text)) ? Number(text) : fallback;
    const value =
      typeof fallback === "string" ? text : typeof fallback === "number" ? number : text === "true";
    Object.assign(state, { [key]: value });
  }
  if (!Object.hasOwn(views, state.view)) state.view = defaults.view;
  if (!(state.from < state.to)) Object.assign(state, { from: firstStep, to: lastStep });
  state.smooth = Math.min(Math.max(state.smooth, 0), 0.99);
  for (const listener of listeners) listener(before);
}

/** @param {Partial<State>} change */
export function addressWith(change) {
  const entries = Object.entries({ ...state, ...change })
    .filter(([key, value]) => value !== defaults[/** @type {keyof State} */ (key)])
    .map(([key, value]) => [key, String(value)]);
  return `#${new URLSearchParams(entries)}`;
}

/**
 * @param {Partial<State>} change
 * @param {boolean} isMove Whether Back undoes it.
 */
export function update(change, isMove = false) {
  const before = { ...state };
  history[isMove ? "pushState" : "replaceState"](null, "", addressWith(change));
  Object.assign(state, change);
  for (const listener of listeners) listener(before);
}

/**
 * The attributes of a link that changes part of the state, whatever the rest is by then.
 * @param {Partial<State>} change
 */
export function linkTo(change) {
  return {
    href: addressWith(change),
    click: (/** @type {MouseEvent} */ event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      update(change, true);
    },
  };
}

/**
 * @param {number} from
 * @param {number} to
 */
export function zoom(from, to) {
  const range = {
    from: Math.max(Math.floor(from), firstStep),
    to: Math.min(Math.ceil(to), lastStep),
  };
  if (range.from < range.to) update(range, true);
}

export function followAddress() {
  addEventListener("hashchange", readAddress);
  readAddress();
}
