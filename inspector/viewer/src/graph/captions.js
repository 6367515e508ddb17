/** The words around the graph: its keys, what is folded, and what the colours mean. */
import { span } from "../dom.js";
import { count, formatBytes, formatNumber, HEAT_STEPS } from "../format.js";

export const KEYS = `Drag to pan. Ctrl + wheel, + or − zooms. F fits.
↑ ↓ follow an edge, and ← → take another.
Enter opens or folds. Esc deselects.
N and P go to the next and previous largest holder.`;

/** @param {number} size @param {Box[]} boxes */
export function whatIsFolded(size, boxes) {
  const drawn = boxes.filter((box) => box.kind === "node").length;
  const closed = boxes.filter((box) => box.kind === "folded" || box.kind === "rest");
  const folded = closed.reduce((sum, box) => sum + box.stop - box.start, 0);
  const parts = Object.entries({ drawn, folded, hidden: size - drawn - folded })
    .filter(([, number]) => number)
    .map(([word, number]) => `${formatNumber(number)} ${word}`);
  return drawn === size ? count(size, "node") : `${count(size, "node")}: ${parts.join(", ")}`;
}

/** @param {number} total */
export function legend(total) {
  const swatches = HEAT_STEPS.map((step, index) =>
    span({
      class: `swatch heat${index + 1}`,
      title: `over ${formatBytes(Math.floor(step * total))}`,
    }),
  );
  return (
    total > 0 &&
    span({ class: "legend", title: "Colour is bytes kept" }, "0", swatches, formatBytes(total))
  );
}
