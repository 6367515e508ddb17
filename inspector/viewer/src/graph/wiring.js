/** The edges that remain when views or parameters are hidden. An edge passes through a view. */
import { bisect } from "../model.js";

/** The ends of the edges that enter and leave a group, beside the indices of its boxes. */
export const [IN, OUT] = [-1, -2];

export class Wiring {
  /** @param {Model} model @param {Set<string>} hidden the roles not to draw */
  constructor(model, hidden) {
    const { size, inputs, firstInput } = model;
    this.model = model;
    /** The drawn node that each node's result comes from, or -1. */
    this.origin = new Int32Array(size);
    this.lastUser = new Int32Array(size);
    this.drawnBefore = new Int32Array(size + 1);
    for (let node = 0; node < size; node++) {
      const drawn = !hidden.has(model.node(node).role);
      this.drawnBefore[node + 1] = this.drawnBefore[node] + Number(drawn);
      this.origin[node] = drawn ? node : -1;
      for (let at = firstInput[node]; at < firstInput[node + 1]; at++) {
        const producer = this.origin[inputs[at]] ?? -1;
        if (!drawn) this.origin[node] = producer;
        else if (producer >= 0) this.lastUser[producer] = node;
      }
    }
  }

  /** How many nodes of a range are drawn. @param {number} start */
  drawn(start, stop = start + 1) {
    return this.drawnBefore[stop] - this.drawnBefore[start];
  }

  /** Visits the edges that enter `span` from before it.
   * @param {Span} span @param {(producer: number, user: number) => void} visit */
  entering({ start, stop }, visit) {
    const { inputs, firstInput } = this.model;
    for (let user = start; user < stop; user++) {
      if (this.origin[user] !== user) continue;
      for (let at = firstInput[user]; at < firstInput[user + 1]; at++) {
        const producer = inputs[at] < 0 ? -1 : this.origin[inputs[at]];
        if (producer >= 0 && producer < start) visit(producer, user);
      }
    }
  }

  /** The edges among the boxes of an open group. @param {Box} open @returns {[number, number][]} */
  edges({ boxes, start, stop }) {
    return boxes.flatMap((box, index) => {
      /** @type {Set<number>} */
      const producers = new Set();
      this.entering(box, (producer) => {
        producers.add(producer < start ? IN : bisect(index, (it) => boxes[it].stop > producer));
      });
      const leaves = this.lastUser.subarray(box.start, box.stop).some((user) => user >= stop);
      const edges = [...producers].map((producer) => [producer, index]);
      return /** @type {[number, number][]} */ (leaves ? [...edges, [index, OUT]] : edges);
    });
  }
}
