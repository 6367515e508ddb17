/** The state that links the panes: which one shows, what is selected, what is searched for. */
import { matchingNodes } from "./search.js";

export class Store {
  /** @type {((changed: Partial<State>) => void)[]} */
  #listeners = [];

  /** @param {Model} model @param {State} state */
  constructor(model, state) {
    this.model = model;
    this.state = state;
    /** The nodes that the selection is about, in order. */
    this.lit = nodesOf(model, state.choice);
    /** The nodes that the query finds, in order. */
    this.matches = matchingNodes(model, state.query);
  }

  /** @param {(changed: Partial<State>) => void} listener */
  subscribe(listener) {
    this.#listeners.push(listener);
  }

  /** @param {Partial<State>} changed */
  set(changed) {
    Object.assign(this.state, changed);
    if ("choice" in changed) this.lit = nodesOf(this.model, this.state.choice);
    if ("query" in changed) this.matches = matchingNodes(this.model, this.state.query);
    for (const listener of this.#listeners) listener(changed);
  }

  /** @param {Choice["kind"]} kind @param {number} id */
  select(kind, id) {
    this.set({ choice: { kind, id } });
  }

  /** @param {Choice["kind"]} kind @param {number | null} id */
  isSelected(kind, id) {
    return this.state.choice?.kind === kind && this.state.choice.id === id;
  }

  /** Selects the node that comes `step` places after the selected one in `nodes`.
   * @param {number[]} nodes @param {number} step */
  selectNext(nodes, step) {
    const here = nodes.indexOf(this.lit[0]);
    const next = nodes.at(here < 0 ? 0 : (here + step) % nodes.length);
    if (next !== undefined) this.select("node", next);
  }
}

/** The storages that a line keeps, itself or through a library.
 * @param {Model} model @param {number} line */
export function storagesOfLine(model, line) {
  const { storageForms, storages } = model.data;
  const keeps = storageForms.map(
    ({ counted, place }) =>
      counted && [place.source, model.source(place.source)?.caller].includes(line),
  );
  return [...storages.keys()].filter((storage) => keeps[storages[storage]]);
}

/** @param {Model} model @param {Choice | null} choice @returns {number[]} */
function nodesOf(model, choice) {
  if (!choice) return [];
  const { data } = model;
  /** @param {number[]} nodes */
  const inOrder = (nodes) => nodes.toSorted((a, b) => a - b);
  switch (choice.kind) {
    case "node":
      return [choice.id];
    case "group":
      return [];
    case "storage":
      return model.holders(choice.id);
    case "line":
      return [...new Set(storagesOfLine(model, choice.id).map((it) => model.firstHolder[it]))];
    case "suggestion":
      return inOrder(data.suggestions[choice.id].nodes);
    case "problem":
      return inOrder(data.problems[choice.id].nodes);
    case "change":
      return inOrder(data.difference?.changes[choice.id].nodes ?? []);
  }
}
