/** The pieces that the detail pane and the cards are made of. */
import { button, div, html, pathEnd, span } from "../dom.js";
import { formatBytes, formatLine, formatNumber } from "../format.js";

const MAX_LINKS = 8;

/** @param {string} title @param {Child[]} children */
export function section(title, ...children) {
  return html("section", {}, html("h3", {}, title), children);
}

/** A paragraph in which `backticks` mark code. @param {string} text */
export function prose(text) {
  return html(
    "p",
    {},
    text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part)),
  );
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

/** Links to the first few nodes, and how many more there are. In a long list, the nodes that
 * differ only in the numbers of their modules share a link, and the costliest links come first.
 * @param {Store} store @param {number[]} nodes */
export function nodeLinks(store, nodes) {
  const { model } = store;
  const likeness = model.data.nodeForms.map((form) => `${form.name} ${unnumbered(form.module)}`);
  const isLong = nodes.length > MAX_LINKS;
  const alike = Map.groupBy(nodes, (node) => (isLong ? likeness[model.data.nodes[node]] : node));
  const sets = [...alike.values()].map((members) => ({
    members,
    nbytes: members.reduce((sum, node) => sum + model.bytes(node), 0),
  }));
  if (isLong) sets.sort((a, b) => b.nbytes - a.nbytes);
  const links = sets.slice(0, MAX_LINKS).map(({ members, nbytes }) => {
    const { short, module } = model.node(members[0]);
    const varies = members.some((node) => model.node(node).module !== module);
    return button(
      "item",
      () => store.select("node", members[0]),
      span("", short, members.length > 1 && ` ×${formatNumber(members.length)}`),
      pathEnd("muted", varies ? unnumbered(module) : module),
      nbytes > 0 && span("size", formatBytes(nbytes)),
    );
  });
  const more = sets.slice(MAX_LINKS).reduce((sum, { members }) => sum + members.length, 0);
  return [links, more > 0 && div("muted", `and ${formatNumber(more)} more`)];
}

/** @param {string} module */
const unnumbered = (module) => module.replace(/(?<=^|\.)\d+(?=\.)/g, "*");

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
