/** The graph pane: keeps the drawing in step with the folds, the selection and the search. */
import { button, checkbox, div, fill, onKeys, onResize, span } from "../dom.js";
import { bisect } from "../model.js";
import { Camera } from "./camera.js";
import { KEYS, legend, whatIsFolded } from "./captions.js";
import { draw } from "./drawing.js";
import { Folds, flatten } from "./folds.js";
import { Walk } from "./walking.js";
import { Wiring } from "./wiring.js";

const MAX_REVEALED = 4;

/** @param {Store} store */
export function graphPane(store) {
  return new GraphPane(store).element;
}

class GraphPane {
  /** @type {Map<Box, HTMLElement>} */
  elements = new Map();
  /** What was last drawn, to tell whether the folds have changed. */
  drawnKey = "";
  /** Whether the selection changed while the pane was not on show. */
  isBehind = true;
  /** The node that was last clicked, which stands for a selection that lights several. */
  clicked = -1;
  canvas = div("canvas");
  help = div({ class: "help", hidden: "" }, KEYS);
  status = span({ class: "status clip", role: "status" });

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.model = store.model;
    this.hidden = new Set(this.model.data.showAll ? [] : ["view", "parameter"]);
    this.folds = new Folds(this.model, new Wiring(this.model, this.hidden));
    this.viewport = div(
      { class: "viewport", tabindex: 0, role: "application", "aria-label": `Graph. ${KEYS}` },
      this.canvas,
      this.help,
    );
    this.camera = new Camera(this.viewport, this.canvas);
    this.viewport.addEventListener("click", (event) =>
      this.click(/** @type {Element} */ (event.target)),
    );
    this.viewport.addEventListener("keydown", this.keys());
    this.toggles = {
      view: this.toggle("view", "Views"),
      parameter: this.toggle("parameter", "Parameters"),
    };
    this.element = div(
      "pane graph",
      this.viewport,
      div(
        "tools",
        this.zoomButtons(),
        Object.values(this.toggles),
        this.status,
        legend(this.model.total),
      ),
    );
    onResize(this.viewport, () => this.isBehind && this.follow());
    store.subscribe((changed) => {
      if ("choice" in changed) this.follow();
      else this.mark();
    });
  }

  /** Opens what hides the selection, and pans to it. */
  follow() {
    this.isBehind = !this.viewport.clientWidth;
    if (this.isBehind) return;
    const { lit, state } = this.store;
    const isFirst = !this.drawnKey;
    if (state.choice?.kind === "group") {
      this.folds[state.choice.opens ? "open" : "reveal"](this.model.groups[state.choice.id]);
    }
    if (lit.length && !this.folds.wiring.drawn(lit[0])) {
      this.toggles[/** @type {"view"} */ (this.model.node(lit[0]).role)].click();
    }
    // The later prevail, where two are in different blocks of a repeat: those on show stay so.
    const first = lit.slice(0, state.choice?.kind === "storage" ? MAX_REVEALED : 1).reverse();
    for (const node of [...first, ...this.litBoxes().map((box) => box.start)]) {
      this.folds.open(this.model.groupOf(node));
    }
    this.redraw();
    if (isFirst && !lit.length && !this.hidden.size && this.camera.isTooWide()) {
      // Not the label, whose click would take the focus from the notebook.
      this.toggles.parameter.querySelector("input")?.click();
    }
    if (isFirst) this.camera.fitReadably();
    const box = this.current() ?? (isFirst ? this.costliest() : undefined);
    if (box) this.camera.bringIntoView(this.elementOf(box));
  }

  /** Draws again if the boxes have changed, keeping what was selected or clicked where it was. */
  redraw() {
    const root = this.folds.boxes();
    const boxes = flatten(root);
    const key = `${boxes.map((box) => box.kind + box.start)} ${[...this.hidden]}`;
    if (key !== this.drawnKey) {
      const corner = () => {
        const box = this.current();
        return box && this.elementOf(box).getBoundingClientRect();
      };
      const before = corner();
      this.drawnKey = key;
      this.elements = draw(this.canvas, root, this.folds.wiring, !this.hidden.has("parameter"));
      const after = corner();
      if (before && after) this.camera.panBy(before.x - after.x, before.y - after.y);
      const text = whatIsFolded(this.model.size, boxes);
      fill(this.status, text).title = text;
    }
    this.mark();
  }

  mark() {
    const { lit, matches, state } = this.store;
    const current = this.current();
    this.canvas.classList.toggle("searching", Boolean(state.query.trim()));
    for (const [box, { classList }] of this.elements) {
      classList.toggle("selected", box === current);
      classList.toggle("lit", box.kind !== "open" && has(lit, box));
      classList.toggle("match", has(matches, box));
    }
    for (const tensor of this.canvas.querySelectorAll("[data-storage]")) {
      const storage = Number(tensor.getAttribute("data-storage"));
      tensor.classList.toggle("selected", this.store.isSelected("storage", storage));
    }
  }

  /** The box that stands for the selection. */
  current() {
    const boxes = [...this.elements.keys()];
    const lit = this.litBoxes();
    return (
      boxes.find((box) => isGroup(box) && this.store.isSelected("group", box.group.id)) ??
      lit.find((box) => box.start === this.clicked) ??
      lit.at(0)
    );
  }

  litBoxes() {
    return [...this.elements.keys()].filter(
      (box) => box.kind === "node" && has(this.store.lit, box),
    );
  }

  costliest() {
    const closed = [...this.elements.keys()].filter(
      (box) => box.kind === "node" || box.kind === "folded",
    );
    /** @param {Box} box */
    const bytes = ({ start, stop }) => this.model.bytes(start, stop);
    return closed.sort((a, b) => bytes(b) - bytes(a))[0];
  }

  /** @param {Box} box */
  elementOf(box) {
    return /** @type {HTMLElement} */ (this.elements.get(box));
  }

  /** @param {Element} target */
  click(target) {
    const storage = target.closest("[data-storage]")?.getAttribute("data-storage");
    const element = target.closest(".head, .hanging")?.parentElement;
    const box = [...this.elements.keys()].find((it) => this.elements.get(it) === element);
    this.clicked = box?.start ?? -1;
    if (storage) this.store.select("storage", Number(storage));
    else if (!box) this.store.set({ choice: null });
    else if (box.kind === "node") this.store.select("node", box.start);
    else this.flip(box);
  }

  /** Opens a folded box or folds an open one. Of a node, folds the group around it.
   * @param {Box} box */
  flip({ kind, group, start, stop }) {
    let wanted = group;
    if (kind === "rest" && group.form.kind === "repeat") {
      const isEarlier = start === group.start;
      wanted =
        group.children.find((it) => (isEarlier ? it.stop === stop : it.start === start)) ?? group;
    }
    if (kind === "open" || kind === "node") this.folds.close(wanted);
    else this.folds.open(wanted);
    this.store.select("group", wanted.id);
  }

  keys() {
    const { store, camera } = this;
    const walk = new Walk(store, () => ({
      boxes: [...this.elements.keys()],
      wiring: this.folds.wiring,
      current: this.current(),
    }));
    return onKeys({
      ArrowUp: () => walk.step("up"),
      ArrowDown: () => walk.step("down"),
      ArrowLeft: () => walk.sidestep(-1),
      ArrowRight: () => walk.sidestep(1),
      Enter: () => {
        const box = this.current();
        if (box) this.flip(box);
      },
      n: () => store.selectNext(this.model.ranking(), 1),
      p: () => store.selectNext(this.model.ranking(), -1),
      f: () => camera.fit(),
      "+": () => camera.zoomBy(1.25),
      "=": () => camera.zoomBy(1.25),
      "-": () => camera.zoomBy(0.8),
    });
  }

  /** @param {string} role @param {string} label */
  toggle(role, label) {
    return checkbox(label, !this.hidden.has(role), (checked) => {
      if (checked) this.hidden.delete(role);
      else this.hidden.add(role);
      this.folds.rewire(new Wiring(this.model, this.hidden));
      this.redraw();
      if (!this.current()) this.camera.fitReadably();
    });
  }

  zoomButtons() {
    return div(
      "zoom",
      button({ "aria-label": "Zoom in" }, () => this.camera.zoomBy(1.25), "+"),
      button({ "aria-label": "Zoom out" }, () => this.camera.zoomBy(0.8), "−"),
      button({}, () => this.camera.fit(), "Fit"),
      button({}, () => this.help.toggleAttribute("hidden"), "Keys"),
    );
  }
}

/** @param {Box} box */
const isGroup = ({ kind }) => kind === "open" || kind === "folded";

/** Whether any of the sorted `nodes` is in the box. @param {number[]} nodes @param {Span} box */
function has(nodes, { start, stop }) {
  return nodes[bisect(nodes.length, (index) => nodes[index] >= start)] < stop;
}
