/** Which groups are open, and the boxes that follow from that. */

const MAX_BOXES = 300;

export class Folds {
  /** The open groups, oldest first. A repeat maps to the one member that it shows; so does any
   * other group when there is no room for all of its parts.
   * @type {Map<Group, Group | null>} */
  #open = new Map();

  /** @param {Model} model @param {import("./wiring.js").Wiring} wiring */
  constructor(model, wiring) {
    this.root = model.groups[0];
    this.wiring = wiring;
    for (const id of model.data.open) this.#show(model.groups[id], null);
  }

  /** Opens a group and those around it. A repeat opens together with a member.
   * @param {Group} group */
  open(group) {
    const member = group.form.kind === "repeat" && (this.#open.get(group) ?? group.children[0]);
    if (member) return void this.open(member);
    this.reveal(group);
    this.#show(group, null);
    this.#makeRoom(group);
  }

  /** Opens the groups around this one. @param {Group} group */
  reveal(group) {
    for (const [inner, outer] of pairsAround(group)) {
      this.#show(outer, outer.form.kind === "repeat" ? inner : null);
    }
    this.#makeRoom(group);
  }

  /** @param {Group} group */
  close(group) {
    if (group.parent) this.#open.delete(group);
  }

  /** @param {import("./wiring.js").Wiring} wiring */
  rewire(wiring) {
    this.wiring = wiring;
    this.#makeRoom([...this.#open.keys()].at(-1) ?? this.root);
  }

  /** The tree of boxes to draw. @returns {Box} */
  boxes(group = this.root) {
    const { start, stop } = group;
    const only = this.#open.get(group);
    if (only === undefined) return { kind: "folded", start, stop, group, boxes: [] };
    /** @type {Box[]} */
    const boxes = [];
    let position = start;
    /** Adds what lies between the last child and `end`. @param {number} end */
    const gap = (end) => {
      if (only) boxes.push({ kind: "rest", start: position, stop: end, group, boxes: [] });
      else {
        for (let node = position; node < end; node++) {
          boxes.push({ kind: "node", start: node, stop: node + 1, group, boxes: [] });
        }
      }
    };
    for (const child of only ? [only] : group.children) {
      gap(child.start);
      boxes.push(this.boxes(child));
      position = child.stop;
    }
    gap(stop);
    const drawn = boxes.filter((box) => this.wiring.drawn(box.start, box.stop));
    return { kind: "open", start, stop, group, boxes: drawn };
  }

  /** @param {Group} group @param {Group | null} only */
  #show(group, only) {
    this.#open.delete(group);
    this.#open.set(group, only ?? (group.form.kind === "repeat" ? group.children[0] : null));
  }

  /** Closes the oldest groups, then narrows those around `wanted`, until the boxes are few enough.
   * @param {Group} wanted */
  #makeRoom(wanted) {
    const around = pairsAround(wanted);
    const needed = new Set([wanted, ...around.map(([, outer]) => outer)]);
    const steps = [
      ...[...this.#open.keys()].filter((it) => !needed.has(it)).map((it) => () => this.close(it)),
      ...around.map(
        ([inner, outer]) =>
          () =>
            this.#open.set(outer, inner),
      ),
    ];
    for (const step of steps) {
      if (flatten(this.boxes()).length <= MAX_BOXES) return;
      step();
    }
  }
}

/** A box and all the boxes inside it, in forward order. @param {Box} box @returns {Box[]} */
export function flatten(box) {
  return [box, ...box.boxes.flatMap(flatten)];
}

/** Each group on the way to `group` with its parent, outermost first.
 * @param {Group} group @returns {[Group, Group][]} */
function pairsAround(group) {
  return group.parent ? [...pairsAround(group.parent), [group, group.parent]] : [];
}
