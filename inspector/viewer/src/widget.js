/** Wires the viewer to the traits of `inspector/notebook/viewer.py`. */
import { div } from "./dom.js";
import { mount } from "./mount.js";

/** A selection as Python knows it. A storage goes by a node and its slot, a group by its span.
 * @typedef {{kind?: Choice["kind"], id?: number, slot?: number, stop?: number, path?: string | null, source?: object | null}} Pick
 * @typedef {{payload: string, height: number, query: string, pick: Pick}} Traits */

/** @param {import("@anywidget/types").RenderProps<Traits>} props */
export async function render({ model: traits, el }) {
  /** @type {Store | undefined} */
  let store;
  let shown = Promise.resolve();
  // Jupyter would otherwise take single keys for its own commands, such as deleting the cell.
  const host = div({ class: "autograd-inspector", "data-lm-suppress-shortcuts": true });
  el.append(host);

  async function show() {
    const kept = { query: traits.get("query"), ...(store && { pane: store.state.pane }) };
    const current = await mount(host, traits.get("payload"), kept);
    store = current;
    adoptPick();
    current.subscribe((changed) => {
      if ("choice" in changed) traits.set("pick", toPick(current));
      if ("query" in changed) traits.set("query", current.state.query);
      traits.save_changes();
    });
  }

  function adoptPick() {
    const pick = traits.get("pick");
    if (!store || JSON.stringify(pick) === JSON.stringify(toPick(store))) return;
    store.set({ choice: toChoice(store.model, pick) });
  }

  function adoptQuery() {
    const query = traits.get("query");
    if (store && query !== store.state.query) store.set({ query, choice: null });
  }

  function adoptHeight() {
    host.style.height = `${traits.get("height")}px`;
  }

  // In turn, so that a selection never meets the graph before its own.
  /** @param {() => void | Promise<void>} step */
  const queued = (step) => () => {
    shown = shown.then(step);
  };
  traits.on("change:payload", queued(show));
  traits.on("change:pick", queued(adoptPick));
  traits.on("change:query", queued(adoptQuery));
  traits.on("change:height", adoptHeight);
  adoptHeight();
  queued(show)();
  await shown;
}

/** @param {Store} store @returns {Pick} */
function toPick({ model, state: { choice } }) {
  if (choice?.kind === "storage") {
    const id = model.firstHolder[choice.id];
    const slot = model.saved(id).findIndex((it) => it.storage === choice.id);
    return { kind: "storage", id, slot };
  }
  if (choice?.kind === "group") {
    const { start, stop, form } = model.groups[choice.id];
    return { kind: "group", id: start, stop, path: form.kind === "module" ? form.path : null };
  }
  if (choice?.kind === "line") return { ...choice, source: wholeSource(model, choice.id) };
  return choice ? { kind: choice.kind, id: choice.id } : {};
}

/** @param {Model} model @param {SourceId} id @returns {object | null} */
function wholeSource(model, id) {
  const source = model.source(id);
  return source && { ...source, caller: wholeSource(model, source.caller) };
}

/** @param {Model} model @param {Pick} pick @returns {Choice | null} */
function toChoice(model, { kind, id = 0, slot = 0, stop }) {
  if (kind === "storage") return { kind, id: model.saved(id)[slot].storage };
  if (kind === "group") {
    return { kind, id: model.groups.findIndex((it) => it.start === id && it.stop === stop) };
  }
  return kind ? { kind, id } : null;
}
