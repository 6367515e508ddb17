/** The pieces that the detail pane and the cards are made of. */
import { button, clipped, div, html, span } from "../dom.js";
import { formatBytes, formatLine, formatNumber } from "../format.js";

const MAX_LINKS = 8;

/** @param {string} title @param {Child[]} children */
export function section(title, ...children) {
  return html("section", {}, html("h3", {}, title), children);
}

/** A line of code and where it is. For a library's line, the user's own follows.
 * @param {Model} model @param {SourceId} id @returns {Child} */
export function sourceLine(model, id) {
  const source = model.source(id);
  if (!source) return null;
  const caller = model.source(source.caller);
  return div(
    "line",
    div(
      "muted",
      span({ title: source.file }, formatLine(source)),
      caller &&
        span({ title: `${caller.file}\n${caller.text}` }, `, from your ${formatLine(caller)}`),
    ),
    source.text && html("code", {}, source.text),
  );
}

/** Links to the first few nodes, and how many more there are.
 * @param {Store} store @param {number[]} nodes */
export function nodeLinks(store, nodes) {
  const { model } = store;
  const links = nodes
    .slice(0, MAX_LINKS)
    .map((node) =>
      button(
        "item",
        () => store.select("node", node),
        span("", model.node(node).short),
        clipped("muted", model.node(node).module),
        model.bytes(node) > 0 && span("size", formatBytes(model.bytes(node))),
      ),
    );
  const more = nodes.length - links.length;
  return [links, more > 0 && div("muted", `and ${formatNumber(more)} more`)];
}

/** Label and value pairs. A pair with no value is left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const rows = pairs.filter(([, value]) => value);
  return html(
    "dl",
    {},
    rows.map(([label, value]) => [html("dt", {}, label), html("dd", {}, value)]),
  );
}

/** @param {string} text */
export function copyButton(text) {
  const element = button(
    "action",
    () => {
      // The clipboard API is closed to sandboxed frames and to plain HTTP. This way is not.
      const field = html("textarea", "offscreen", text);
      element.after(field);
      field.select();
      const copied = document.execCommand("copy");
      field.remove();
      element.focus();
      element.textContent = copied ? "Copied" : "Could not copy";
      setTimeout(() => element.replaceChildren("Copy code"), 1500);
    },
    "Copy code",
  );
  return element;
}
