/** A saved tensor or a storage: its size, who made it and who else holds it. */
import { button, div, html, span } from "../dom.js";
import { formatBytes, formatLine, formatShare, formatTensor } from "../format.js";
import { storageKind } from "../graph/cards.js";
import { facts, nodeLinks, section, sourceLine } from "./parts.js";

const STATES = {
  held: "",
  empty: "Nothing is saved in this slot.",
  freed: "Backward has already released it.",
  modified: "Overwritten in place since it was saved.",
  recomputed: "A checkpoint computes it again in backward.",
  packed: "A saved-tensor hook keeps this in its place.",
  opaque: "torch does not show what is kept here, so it is not counted.",
};

/** @param {Store} store @param {number} node @param {Slot} slot */
export function slotCard(store, node, slot) {
  const { model } = store;
  const storage = slot.stored ? model.storage(slot.storage) : null;
  const others = storage ? model.holders(slot.storage).filter((it) => it !== node) : [];
  const payer = model.firstHolder[slot.storage];
  const select = () => store.select("storage", slot.storage);
  return html(
    "article",
    `card slot ${slot.state}`,
    div(
      "item",
      storage ? button("link", select, slot.name) : html("b", {}, slot.name),
      span(
        { class: "mono clip", title: slot.strides && `strides (${slot.strides.join(", ")})` },
        formatTensor(slot),
      ),
      slot.shape && span("size", formatBytes(slot.nbytes)),
    ),
    slot.state !== "held" && html("p", {}, html("b", {}, `${slot.state}. `), STATES[slot.state]),
    slot.writer && [div("muted", `by ${slot.writer.op}`), sourceLine(model, slot.writer.source)],
    storage &&
      facts([
        [
          "Storage",
          describeStorage(storage) +
            (storage.counted && payer !== node ? ", counted at its first holder" : ""),
        ],
        ["Made by", madeBy(store, storage, slot.producer, model.node(node))],
        ["Also held by", storage.counted && others.length > 0 && nodeLinks(store, others)],
      ]),
  );
}

/** @param {Store} store @param {number} id */
export function storageDetail(store, id) {
  const { model } = store;
  const storage = model.storage(id);
  const first = model.firstHolder[id];
  const producer = model.saved(first).find((slot) => slot.storage === id)?.producer ?? -1;
  return [
    html("h2", {}, storage.name ?? `${model.node(first).short}.${storage.slot}`),
    facts([
      ["Shape", span("mono", formatTensor(storage))],
      ["Storage", describeStorage(storage)],
      [
        "Share",
        storage.counted
          ? `${formatShare(storage.nbytes, model.total)} of the total`
          : "not in the total",
      ],
      ["Made by", madeBy(store, storage, producer)],
    ]),
    sourceLine(model, storage.maker.source),
    section("Held by", nodeLinks(store, store.lit)),
  ];
}

/** @param {StorageForm} storage */
function describeStorage(storage) {
  const kind = storage.kind === "unknown" ? "input or activation" : storageKind(storage);
  return `${formatBytes(storage.nbytes)} ${kind}${storage.name ? ` ${storage.name}` : ""} on ${storage.device}`;
}

/** The op that made a storage, and where, if not at the place that the reader is looking at.
 * @param {Store} store @param {StorageForm} storage @param {number} producer @param {Place} [here] */
function madeBy(store, { maker, name }, producer, here) {
  const { model } = store;
  const op = maker.op ?? (producer >= 0 && !name && model.node(producer).short);
  const source = maker.source !== here?.source && model.source(maker.source);
  return (
    op && [
      producer < 0 ? op : button("link", () => store.select("node", producer), op),
      maker.module && maker.module !== here?.module && ` in ${maker.module}`,
      source && span({ class: "muted", title: source.text }, ` ${formatLine(source)}`),
    ]
  );
}
