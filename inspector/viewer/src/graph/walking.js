/** Moving the selection along the edges of the graph as it is drawn. */

export class Walk {
  /** The ends of the edges that the last step could have taken. @type {Choice[]} */
  #branches = [];

  /** @param {Store} store @param {() => {boxes: Box[], wiring: import("./wiring.js").Wiring, current?: Box}} drawn */
  constructor(store, drawn) {
    this.store = store;
    this.drawn = drawn;
  }

  /** Goes to the nearest producer or user. @param {"up" | "down"} direction */
  step(direction) {
    const { boxes, wiring, current } = this.drawn();
    const { size } = this.store.model;
    /** @type {number[]} */
    const ends = [];
    if (!current) {
      const closed = boxes.filter((box) => box.kind !== "open");
      ends.push(closed.at(direction === "up" ? -1 : 0)?.start ?? 0);
    } else if (direction === "up") {
      wiring.entering(current, (producer) => ends.push(producer));
      ends.sort((a, b) => b - a);
    } else {
      wiring.entering({ start: current.stop, stop: size }, (producer, user) => {
        if (producer >= current.start) ends.push(user);
      });
    }
    /** @type {Map<Box | undefined, Choice>} */
    const choices = new Map();
    for (const node of ends) {
      const box = boxes.findLast((it) => it.start <= node && node < it.stop);
      if (choices.has(box)) continue;
      choices.set(
        box,
        box?.kind === "folded" ? { kind: "group", id: box.group.id } : { kind: "node", id: node },
      );
    }
    if (!choices.size) return;
    this.#branches = [...choices.values()];
    this.store.set({ choice: this.#branches[0] });
  }

  /** Takes another of the edges that the last step had to choose from. @param {number} step */
  sidestep(step) {
    const here = this.#branches.findIndex(({ kind, id }) => this.store.isSelected(kind, id));
    if (here >= 0)
      this.store.set({ choice: this.#branches.at((here + step) % this.#branches.length) });
  }
}
