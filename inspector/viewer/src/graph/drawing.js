/** Turns a tree of boxes into positioned elements. */
import { div, fill, svg } from "../dom.js";
import { foldedCard, frameTitle, nodeCard } from "./cards.js";
import { flatten } from "./folds.js";
import { arrange } from "./layout.js";
import { OUT } from "./wiring.js";

const PADDING = 10;
const TITLE_HEIGHT = 24;

/** Draws into `canvas`, which must be on show, and returns the element of each box.
 * @param {HTMLElement} canvas @param {Box} root @param {import("./wiring.js").Wiring} wiring
 * @param {boolean} withParameters */
export function draw(canvas, root, wiring, withParameters) {
  const { model } = wiring;
  /** @param {Box} box */
  const make = (box) => {
    if (box.kind === "node") return nodeCard(model, box, withParameters);
    if (box.kind !== "open") return foldedCard(model, box);
    const attributes = { class: "box open", "data-group": box.group.form.path };
    return box === root ? div("box") : div(attributes, frameTitle(model, box));
  };
  const elements = new Map(flatten(root).map((box) => [box, make(box)]));
  /** @param {Box} box */
  const elementOf = (box) => /** @type {HTMLElement} */ (elements.get(box));

  // The browser sizes all the cards in one pass, before any of them moves.
  fill(canvas, [...elements.values()]);
  const extents = new Map([...elements].map(([box, element]) => [box, measure(element)]));

  /** @param {Box} box @returns {import("./layout.js").Extent} */
  function place(box) {
    const own = /** @type {import("./layout.js").Extent} */ (extents.get(box));
    if (box.kind !== "open") return own;
    const edges = wiring.edges(box);
    const { spots, paths, entry, exit, ...inner } = arrange(box.boxes.map(place), edges);
    const top = (box === root ? 0 : TITLE_HEIGHT) + (entry ? 0 : PADDING);
    const width = Math.max(inner.width + 2 * PADDING, own.left + own.right);
    const spine = (entry ?? exit)?.x ?? spots[0]?.x ?? 0;
    // The way out bends back under the way in, since edges outside know only the one spine.
    const foot = exit?.x === spine ? 0 : PADDING;
    const height = top + inner.height + foot;
    const lines = paths.map(({ d, isRouted }, index) => {
      const arrow = edges[index][1] === OUT ? null : "arrow";
      return svg("path", { d, class: isRouted ? arrow : "faint" });
    });
    if (exit && foot) {
      const [y, middle] = [inner.height, inner.height + foot / 2];
      const d = `M${exit.x} ${y}C${exit.x} ${middle} ${spine} ${middle} ${spine} ${y + foot}`;
      lines.push(svg("path", { d }));
    }
    const children = box.boxes.map((child, index) => {
      const { x, y, left, height } = spots[index];
      Object.assign(elementOf(child).style, { left: `${x - left}px`, top: `${y - height / 2}px` });
      return elementOf(child);
    });
    const style = `left:${PADDING}px;top:${top}px`;
    elementOf(box).append(div({ class: "inside", style }, svg("svg", {}, lines), children));
    Object.assign(elementOf(box).style, { width: `${width}px`, height: `${height}px` });
    return { left: spine + PADDING, right: width - spine - PADDING, height };
  }

  place(root);
  canvas.append(arrowhead());
  return elements;
}

/** @param {HTMLElement} element */
function measure(element) {
  const left = (element.querySelector(".head")?.clientWidth ?? 0) / 2;
  return { left, right: element.offsetWidth - left, height: element.offsetHeight };
}

function arrowhead() {
  const size = { markerWidth: 6, markerHeight: 6, markerUnits: "userSpaceOnUse" };
  const marker = svg(
    "marker",
    { id: "arrow", refX: 3, refY: 5, ...size },
    svg("polygon", { points: "0,0 6,0 3,5" }),
  );
  return svg("svg", {}, marker);
}
