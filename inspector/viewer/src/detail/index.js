/** The side pane: what to do when nothing is selected, and all about the selection otherwise. */
import { button, div, fill, html, span } from "../dom.js";
import {
  count,
  formatBytes,
  formatChange,
  formatLine,
  formatShare,
  formatTensor,
} from "../format.js";
import { position } from "../graph/cards.js";
import { describeChange } from "../panes/changes.js";
import { storagesOfLine } from "../store.js";
import { NO_ADVICE, problemCard, suggestionCard, suggestionLink } from "./advice.js";
import { facts, nodeLinks, section, sourceLine } from "./parts.js";
import { slotCard, storageDetail } from "./tensor.js";

const MAX_SLOTS = 100;

/** @type {Record<Choice["kind"], (store: Store, id: number) => Child>} */
const DETAILS = {
  node: nodeDetail,
  storage: (store, id) => [
    storageDetail(store, id),
    adviceOn(store, (node) => node === store.lit[0]),
  ],
  group: groupDetail,
  line: lineDetail,
  change: changeDetail,
  suggestion: (store, id) => [suggestionCard(store, id, true), litNodes(store)],
  problem: (store, id) => [problemCard(store, id), litNodes(store)],
};

/** @param {Store} store */
export function detailPane(store) {
  const element = html("aside", { class: "detail", "aria-label": "Details" });
  function draw() {
    const { choice, query } = store.state;
    const back = button(
      "link back",
      () => store.set({ choice: null }),
      query.trim() ? "‹ Matches" : "‹ Overview",
    );
    element.classList.toggle("idle", !choice);
    if (choice) fill(element, back, DETAILS[choice.kind](store, choice.id));
    else fill(element, query.trim() ? matches(store) : overview(store));
  }
  store.subscribe((changed) => {
    if (!("choice" in changed || "query" in changed)) return;
    draw();
    element.scrollTop = 0;
  });
  draw();
  return element;
}

/** @param {Store} store */
function overview(store) {
  const { model } = store;
  const { problems, suggestions, summary } = model.data;
  const [best, ...others] = suggestions.keys();
  return [
    problems.length > 0 &&
      section(
        "Fix first",
        problems.map((_, id) => problemCard(store, id)),
      ),
    section(
      "Top suggestion",
      best === undefined ? html("p", "muted", NO_ADVICE) : suggestionCard(store, best, false),
    ),
    others.length > 0 &&
      section(
        "More suggestions",
        others.map((id) => suggestionLink(store, id)),
      ),
    summary.facts.length > 0 &&
      section(
        "Other memory",
        summary.facts.map((fact) => html("p", {}, fact)),
      ),
    !others.length &&
      model.total > 0 &&
      section("Largest holders", nodeLinks(store, model.ranking())),
  ];
}

/** @param {Store} store */
function matches(store) {
  const { model, matches: nodes } = store;
  if (!nodes.length)
    return html(
      "p",
      "muted",
      "No node matches. Try an op, a module, a shape such as 8x128, or a dtype.",
    );
  const nbytes = nodes.reduce((sum, node) => sum + model.bytes(node), 0);
  return [
    html("h2", {}, count(nodes.length, "match", "matches")),
    keeps(model, nbytes),
    section("Largest first", nodeLinks(store, model.costliestFirst(nodes))),
  ];
}

/** @param {Store} store @param {number} node */
function nodeDetail(store, node) {
  const { model } = store;
  const form = model.node(node);
  /** @param {Slot} slot */
  const cost = ({ storage }) => (storage < 0 ? 0 : model.cost(storage));
  const slots = model.saved(node).sort((a, b) => cost(b) - cost(a));
  const formula = model.data.formulas[form.wraps ?? form.name];
  const [producers, users] = [model.producers(node), model.users(node)];
  return [
    html("h2", {}, form.name, form.wraps && ` (${form.wraps})`),
    form.module && div("path", form.module),
    keeps(model, model.bytes(node)),
    form.earlier && html("p", "caveat", "Built before this run began."),
    sourceLine(model, form.source),
    section(
      "Saved tensors",
      slots.slice(0, MAX_SLOTS).map((slot) => slotCard(store, node, slot)),
      slots.length > MAX_SLOTS &&
        div("muted", `The largest of ${slots.length}. The Tensors pane has all.`),
      !slots.length && div("muted", "None."),
    ),
    adviceOn(store, (it) => it === node),
    formula && section("Backward formula", html("pre", "formula", formula)),
    form.values.length > 0 && section("Saved values", facts(form.values)),
    form.outputs.length > 0 &&
      section(
        "Output",
        form.outputs.slice(0, MAX_SLOTS).map((it) => div("mono", formatTensor(it))),
      ),
    producers.length > 0 && section("Inputs from", nodeLinks(store, producers)),
    users.length > 0 && section("Used by", nodeLinks(store, users)),
  ];
}

/** @param {Store} store @param {number} id */
function groupDetail(store, id) {
  const { model } = store;
  const group = model.groups[id];
  const { start, stop, form } = group;
  /** @param {number} node */
  const isInside = (node) => start <= node && node < stop;
  const holders = model.ranking().filter(isInside);
  const about = [form.path && form.summary, count(stop - start, "node")];
  return [
    html("h2", {}, form.kind === "module" && form.path ? form.path : form.label),
    div("path", about.filter(Boolean).join(", ")),
    keeps(model, model.bytes(start, stop)),
    repeatsAround(store, group),
    holders.length > 0 && section("Largest holders", nodeLinks(store, holders)),
    adviceOn(store, isInside),
  ];
}

/** Which of the like blocks this is, since the flame graph adds them all up.
 * @param {Store} store @param {Group} group @returns {Child} */
function repeatsAround(store, group) {
  const { parent } = group;
  if (!parent) return null;
  const link = button("link", () => store.select("group", parent.id), parent.form.label);
  return [
    position(group) && div("muted", `Block ${position(group)} in `, link),
    repeatsAround(store, parent),
  ];
}

/** @param {Store} store @param {number} id */
function lineDetail(store, id) {
  const { model } = store;
  const nbytes = storagesOfLine(model, id).reduce((sum, storage) => sum + model.cost(storage), 0);
  const nodes = new Set(store.lit);
  return [
    html("h2", {}, formatLine(model.data.sources[id])),
    keeps(model, nbytes),
    sourceLine(model, id),
    litNodes(store),
    adviceOn(store, (node) => nodes.has(node)),
  ];
}

/** @param {Store} store @param {number} id */
function changeDetail(store, id) {
  const change = /** @type {Difference} */ (store.model.data.difference).changes[id];
  return [
    html("h2", {}, `${change.op}.${change.name}`),
    div("path", change.module),
    html(
      "p",
      {},
      html("b", {}, formatChange(change.delta)),
      ` in ${count(change.count, "tensor")}`,
    ),
    html("p", "mono", describeChange(change)),
    sourceLine(store.model, change.source),
    litNodes(store),
  ];
}

/** @param {Model} model @param {number} nbytes */
function keeps({ total }, nbytes) {
  if (!nbytes) return html("p", "muted", "Adds nothing to the total.");
  return html(
    "p",
    {},
    html("b", {}, formatBytes(nbytes)),
    span("muted", `, ${formatShare(nbytes, total)} of the total`),
  );
}

/** @param {Store} store */
function litNodes(store) {
  return (
    store.lit.length > 0 &&
    section("Nodes", nodeLinks(store, store.model.costliestFirst(store.lit)))
  );
}

/** The problems and suggestions that touch some of the nodes.
 * @param {Store} store @param {(node: number) => boolean} isWanted */
function adviceOn(store, isWanted) {
  /** @param {{nodes: number[]}[]} findings */
  const touching = (findings) =>
    [...findings.keys()].filter((id) => findings[id].nodes.some(isWanted));
  const [best, ...others] = touching(store.model.data.suggestions);
  return [
    touching(store.model.data.problems).map((id) => problemCard(store, id)),
    best !== undefined &&
      section(
        "Suggestions",
        suggestionCard(store, best, false),
        others.map((id) => suggestionLink(store, id)),
      ),
  ];
}
