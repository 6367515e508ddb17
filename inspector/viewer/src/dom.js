/** Making elements. Strings only ever become text or attribute values, never markup. */

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/** @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes | string} attributes or just the class @param {Child[]} children */
export function html(tag, attributes = {}, ...children) {
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  return dress(document.createElement(tag), all, children);
}

/** @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the children. @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  const flat = /** @type {unknown[]} */ (children).flat(Infinity).filter(Boolean);
  element.replaceChildren(.../** @type {(Node | string)[]} */ (flat));
  return element;
}

/** @param {Attributes | string} attributes @param {Child[]} children */
export const div = (attributes, ...children) => html("div", attributes, children);

/** @param {Attributes | string} attributes @param {Child[]} children */
export const span = (attributes, ...children) => html("span", attributes, children);

/** Text that is cut short where it does not fit, and whole in its tooltip.
 * @param {string} className @param {string} text */
export const clipped = (className, text) => span({ class: `clip ${className}`, title: text }, text);

/** As `clipped`, but cut at the start, since the end of a path says most.
 * @param {string} className @param {string} text */
export function pathEnd(className, text) {
  return span({ class: `clip ${className}`, title: text, dir: "rtl" }, html("bdi", {}, text));
}

/** @param {Attributes | string} attributes @param {() => void} onclick @param {Child[]} children */
export function button(attributes, onclick, ...children) {
  const element = html("button", attributes, children);
  element.addEventListener("click", onclick);
  return element;
}

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} changed */
export function checkbox(label, checked, changed) {
  const input = html("input", { type: "checkbox", onchange: () => changed(input.checked) });
  input.checked = checked;
  return html("label", {}, input, label);
}

/** @param {string} label @param {string[]} options @param {(option: string) => void} changed */
export function dropdown(label, options, changed) {
  const items = options.map((option) => html("option", {}, option));
  const select = html(
    "select",
    { "aria-label": label, onchange: () => changed(select.value) },
    items,
  );
  return html("label", {}, label, select);
}

/** Runs the action for the key that was pressed, and keeps that key from the page around.
 * @param {Record<string, () => void>} actions */
export function onKeys(actions) {
  /** @param {KeyboardEvent} event */
  return (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  };
}

/** Calls `resized` whenever the element changes size while it is on show.
 * @param {Element} element @param {() => void} resized */
export function onResize(element, resized) {
  const observer = new ResizeObserver(() => element.clientWidth && resized());
  observer.observe(element);
}

/** The element to fill, where the bundle runs in a page of its own and not as a widget. */
export const pageElement = () => document.getElementById("autograd-inspector-page");

/** Whether there is no page around the viewer that the wheel might be meant for. */
export const ownsWindow = () => window === window.top && pageElement() !== null;
