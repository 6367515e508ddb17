/** Searching by op, module, shape, dtype or line. Each distinct form is tested only once. */
import { formatTensor } from "./format.js";

/** A test for texts that have every word of the query. A shape may be typed in any usual way.
 * @param {string} query */
export function matcher(query) {
  const words = query
    .toLowerCase()
    .replace(/(?<=\d)\s*[x×*,]\s*(?=\d)/g, "×")
    .replace(/[([](\d[\d×]*),?[)\]]/g, "$1")
    .split(/\s+/);
  /** @param {(string | null | undefined)[]} texts */
  return (texts) => {
    const text = texts.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

/** @param {Model} model @param {Place} place */
export function placeTexts(model, { module, op, source }) {
  const line = model.source(source);
  return [module, op, line && `${line.file}:${line.line}`];
}

/** @param {Model} model @param {string} query */
export function matchingNodes(model, query) {
  if (!query.trim()) return [];
  const matches = matcher(query);
  const { nodeForms, nodes } = model.data;
  const found = nodeForms.map((form) => {
    const tensors = [...form.slots, ...form.outputs].map((it) => `${formatTensor(it)} ${it.dtype}`);
    const slots = form.slots.map((slot) => slot.name);
    return matches([form.name, ...placeTexts(model, form), ...tensors, ...slots]);
  });
  return [...nodes.keys()].filter((node) => found[nodes[node]]);
}
