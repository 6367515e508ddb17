/** Problems and suggestions as cards. */
import { button, div, html, span } from "../dom.js";
import { count, formatBytes } from "../format.js";
import { copyButton, facts, prose, sourceLine } from "./parts.js";

export const NO_ADVICE = "No rule found a rewrite that would free memory here.";

const EFFECTS = {
  identical: "same gradients",
  rounding: "same up to rounding",
  "changes-training": "changes training",
};

/** @param {Store} store @param {number} id */
export function problemCard(store, id) {
  const { kind, message, sources, nodes } = store.model.data.problems[id];
  return html(
    "article",
    "card problem",
    html("h4", {}, `⚠ ${kind.replace(/[-_]/g, " ")}`),
    prose(message),
    sources.map((source) => sourceLine(store.model, source)),
    nodes.length > 0 && div("actions", showButton(store, { kind: "problem", id }, nodes)),
  );
}

/** @param {Store} store @param {number} id @param {boolean} withCode whether the code starts open */
export function suggestionCard(store, id, withCode) {
  const it = store.model.data.suggestions[id];
  /** @param {string | null} text */
  const code = (text) => text && html("code", {}, text);
  return html(
    "article",
    "card suggestion",
    html("h4", {}, it.title),
    div(
      "tags",
      span("chip good", `frees ${formatBytes(it.bytes_freed)}`),
      span(it.effect === "changes-training" ? "chip bad" : "chip", EFFECTS[it.effect]),
      it.only_on && span("chip", `only on ${it.only_on}`),
      it.slim_rule &&
        span(
          {
            class: "chip",
            title: `The rule "${it.slim_rule}" of inspector.slim() does this with no change to the model.`,
          },
          `slim() frees about ${formatBytes(it.slim_bytes_freed)}`,
        ),
    ),
    prose(it.why),
    sourceLine(store.model, it.source),
    html(
      "details",
      { open: withCode ? "" : null },
      html("summary", {}, "Code"),
      html("pre", { tabindex: 0 }, it.code),
      facts([
        ["Formula now", code(it.formula)],
        ["Shape only", code(it.better_formula)],
      ]),
    ),
    div(
      "actions",
      copyButton(it.code),
      it.nodes.length > 0 && showButton(store, { kind: "suggestion", id }, it.nodes),
    ),
  );
}

/** One line that leads to a suggestion. @param {Store} store @param {number} id */
export function suggestionLink(store, id) {
  const { title, bytes_freed } = store.model.data.suggestions[id];
  return button(
    "item",
    () => store.select("suggestion", id),
    span("wrap", title),
    span("size", formatBytes(bytes_freed)),
  );
}

/** @param {Store} store @param {Choice} choice @param {number[]} nodes */
function showButton(store, choice, nodes) {
  return button(
    "action",
    () => store.set({ pane: "graph", choice }),
    `Show ${count(nodes.length, "node")}`,
  );
}
