/** The graph in flat arrays. Nodes and storages are plain numbers, so a million stay cheap. */
import { follow, unpackGroups } from "./payload.js";

export class Model {
  /** @type {number[] | undefined} */
  #ranking;

  /** @param {Payload} data */
  constructor(data) {
    this.data = data;
    this.size = data.nodes.length;
    this.groups = unpackGroups(data);
    /** Where each node's entries begin in `inputs`, and in `slots`. */
    this.firstInput = new Int32Array(this.size + 1);
    this.firstSlot = new Int32Array(this.size + 1);
    this.inputs = new Int32Array(data.inputs.length);
    this.slots = new Int32Array(data.slots.length);
    /** The node that is charged for each storage. */
    this.firstHolder = new Int32Array(data.storages.length);
    this.bytesBefore = new Float64Array(this.size + 1);

    const stored = data.nodeForms.map((form) => form.slots.filter((slot) => slot.stored).length);
    for (let node = 0, input = 0, slot = 0, storages = 0, bytes = 0; node < this.size; node++) {
      for (const stop = input + this.node(node).inputs; input < stop; input++) {
        this.inputs[input] = follow(node, data.inputs[input]);
      }
      for (const stop = slot + stored[data.nodes[node]]; slot < stop; slot++) {
        this.slots[slot] = follow(storages, data.slots[slot]);
        if (this.slots[slot] >= 0) continue;
        this.slots[slot] = storages;
        this.firstHolder[storages] = node;
        bytes += this.cost(storages++);
      }
      this.firstInput[node + 1] = input;
      this.firstSlot[node + 1] = slot;
      this.bytesBefore[node + 1] = bytes;
    }
    this.total = this.bytesBefore[this.size];
  }

  /** @param {number} node */
  node(node) {
    return this.data.nodeForms[this.data.nodes[node]];
  }

  /** @param {number} storage */
  storage(storage) {
    return this.data.storageForms[this.data.storages[storage]];
  }

  /** @param {SourceId} id */
  source(id) {
    return id === null ? null : this.data.sources[id];
  }

  /** A storage's part of the total. @param {number} storage */
  cost(storage) {
    const { counted, nbytes } = this.storage(storage);
    return counted ? nbytes : 0;
  }

  /** The bytes charged to one node, or to a range of them. @param {number} start */
  bytes(start, stop = start + 1) {
    return this.bytesBefore[stop] - this.bytesBefore[start];
  }

  /** @param {number} node @returns {Slot[]} */
  saved(node) {
    let at = this.firstSlot[node];
    return this.node(node).slots.map((slot) => {
      if (!slot.stored) return { ...slot, storage: -1, producer: -1 };
      const producer = follow(node + 1, this.data.producers[at]);
      return { ...slot, storage: this.slots[at++], producer };
    });
  }

  /** @param {number} node */
  producers(node) {
    const inputs = this.inputs.subarray(this.firstInput[node], this.firstInput[node + 1]);
    return [...new Set(inputs)].filter((input) => input >= 0);
  }

  /** @param {number} node */
  users(node) {
    return ownersOf(node, this.inputs, this.firstInput);
  }

  /** @param {number} storage */
  holders(storage) {
    return ownersOf(storage, this.slots, this.firstSlot);
  }

  /** The nodes that are charged anything, costliest first. */
  ranking() {
    this.#ranking ??= this.costliestFirst([...new Set(this.firstHolder)]).filter((node) =>
      this.bytes(node),
    );
    return this.#ranking;
  }

  /** @param {number[]} nodes */
  costliestFirst(nodes) {
    return nodes.toSorted((a, b) => this.bytes(b) - this.bytes(a));
  }

  /** The innermost group around a node. @param {number} node */
  groupOf(node) {
    for (let group = this.groups[0]; ; ) {
      const { children } = group;
      const child = children[bisect(children.length, (index) => children[index].stop > node)];
      if (!child || child.start > node) return group;
      group = child;
    }
  }
}

/** The first index for which `reached` holds, or `length`.
 * @param {number} length @param {(index: number) => boolean} reached */
export function bisect(length, reached) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The nodes, in order, whose stretch of `entries` has `value`.
 * @param {number} value @param {Int32Array} entries @param {Int32Array} firsts */
function ownersOf(value, entries, firsts) {
  const owners = [];
  for (let at = entries.indexOf(value); at >= 0; ) {
    const next = bisect(firsts.length, (node) => firsts[node] > at);
    owners.push(next - 1);
    at = entries.indexOf(value, firsts[next]);
  }
  return owners;
}
