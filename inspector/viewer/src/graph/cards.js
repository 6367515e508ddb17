/** What each kind of box looks like. */
import { clipped, div, span } from "../dom.js";
import { count, formatBytes, formatNumber, formatTensor, heat } from "../format.js";

const MAX_HANGING = 4;

/** A node, with the tensors that it saves hanging at its side.
 * @param {Model} model @param {Box} box @param {boolean} withParameters */
export function nodeCard(model, { start: node, group }, withParameters) {
  const form = model.node(node);
  const slots = model.saved(node);
  const isLeaf = form.role === "parameter" || form.role === "leaf";
  const leafName = isLeaf && slots[0]?.stored && model.storage(slots[0].storage).name;
  const hanging = slots
    .filter(({ state, storage }) => {
      if (form.role === "parameter") return false;
      if (!model.data.showAll && state === "empty") return false;
      const isWeight =
        storage >= 0 && ["parameter", "buffer"].includes(model.storage(storage).kind);
      return !isWeight || withParameters || state === "modified";
    })
    .sort((a, b) => urgency(model, b) - urgency(model, a));
  const shown = hanging.length > MAX_HANGING ? hanging.slice(0, MAX_HANGING - 1) : hanging;
  const aside =
    form.role === "parameter" ? slots.map(formatTensor).join() : within(group, form.module);
  const head = div(
    { class: `head ${heat(model.bytes(node), model.total)}`, title: form.name },
    clipped("name", leafName ? within(group, leafName) : form.short),
    aside && clipped("aside", aside),
  );
  return div(
    { class: `box node ${form.role}`, "data-node": node },
    head,
    div(
      "hanging",
      shown.map((slot) => hangingTensor(model, node, slot)),
      shown !== hanging && div("tensor", `${formatNumber(hanging.length - shown.length)} more`),
    ),
  );
}

/** @param {Model} model @param {Slot} slot */
function urgency(model, { state, storage }) {
  if (state === "modified") return Number.MAX_SAFE_INTEGER;
  return storage < 0 ? 0 : model.cost(storage);
}

/** @param {Model} model @param {number} node @param {Slot} slot */
function hangingTensor(model, node, slot) {
  const storage = slot.storage < 0 ? null : model.storage(slot.storage);
  const isCharged = storage?.counted && model.firstHolder[slot.storage] === node;
  const uncharged = storage && (storage.counted ? "shared" : storageKind(storage));
  return div(
    {
      class: `tensor ${slot.state} ${isCharged ? `charged ${heat(storage.nbytes, model.total)}` : ""}`,
      "data-storage": storage && slot.storage,
    },
    clipped("name", slot.name),
    clipped("shape", formatTensor(slot)),
    span("size", isCharged ? formatBytes(storage.nbytes) : uncharged),
    slot.state !== "held" && span("state", slot.state),
  );
}

/** @param {StorageForm} storage */
export function storageKind({ kind, counted }) {
  return !counted && (kind === "activation" || kind === "unknown") ? "offloaded" : kind;
}

/** A folded group, or the rest of one that is open at a single child.
 * @param {Model} model @param {Box} box */
export function foldedCard(model, box) {
  const { kind, start, stop, group } = box;
  const nbytes = model.bytes(start, stop);
  const isStack = group.form.kind === "repeat";
  const nodes = count(stop - start, "node");
  return div(
    { class: `box ${kind}${isStack ? " stack" : ""}`, "data-group": group.form.path },
    div(
      { class: `head ${heat(nbytes, model.total)}`, title: `${nodes}. Click to open.` },
      span("toggle", "+"),
      clipped("name", kind === "rest" ? restLabel(box) : group.form.label),
      clipped("aside", (kind === "folded" && className(group)) || nodes),
      span("size", formatBytes(nbytes)),
    ),
  );
}

/** The title bar of an open group. @param {Model} model @param {Box} box */
export function frameTitle(model, { start, stop, group }) {
  return div(
    { class: "head", title: "Click to fold." },
    span("toggle", "−"),
    clipped("name", group.form.label),
    clipped("aside", [className(group), position(group)].filter(Boolean).join(", ")),
    span("size", formatBytes(model.bytes(start, stop))),
  );
}

/** "3 of 12" for a member of a repeat. @param {Group} group */
export function position({ parent, index }) {
  if (parent?.form.kind !== "repeat") return "";
  return `${formatNumber(index + 1)} of ${formatNumber(parent.children.length)}`;
}

/** @param {Group} group */
const className = ({ form }) => (form.path ? form.summary : "");

/** @param {Box} rest */
function restLabel({ start, stop, group }) {
  const side = start === group.start ? "earlier" : "more";
  if (group.form.kind !== "repeat") return `${side} in ${group.form.label}`;
  const members = group.children.filter((it) => it.start >= start && it.stop <= stop);
  return `${formatNumber(members.length)} ${side}`;
}

/** A dotted name without the path of the module around it.
 * @param {Group | null} group @param {string} name @returns {string} */
function within(group, name) {
  if (!group) return name;
  if (group.form.kind !== "module") return within(group.parent, name);
  const { path } = group.form;
  return `${name}.`.startsWith(`${path}.`) ? name.slice(path.length + 1) : name;
}
