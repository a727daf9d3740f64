// Makes elements. Text goes in as text nodes only, so a user's names cannot become markup.

/** @typedef {Record<string, string | number | boolean | ((event: any) => void)>} Attributes */
/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of its name.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, children = []) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, children = []) {
  return fill(document.createElementNS(byId("namespace").namespaceURI, tag), attributes, children);
}

/** @param {Child[]} children */
export function note(...children) {
  return html("p", { class: "note" }, children);
}

/**
 * A number for a label. Exact values are shown with `String`.
 * @param {number} value
 */
export function brief(value, digits = 4) {
  if (!Number.isFinite(value) || value === 0) return String(value);
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size < 1e-3 || size >= 1e6 ? rounded.toExponential().replace("+", "") : String(rounded);
}

/**
 * Appends the items in lots, with a button for the next.
 * @template T
 * @param {HTMLElement} parent
 * @param {T[]} items
 * @param {number} lot
 * @param {(item: T) => HTMLElement} make
 */
export function appendInLots(parent, items, lot, make) {
  parent.append(...items.slice(0, lot).map(make));
  if (items.length <= lot) return;
  const click = () => {
    more.remove();
    appendInLots(parent, items.slice(lot), lot, make);
  };
  const more = html("button", { click }, [`${items.length - lot} more`]);
  parent.append(more);
}
