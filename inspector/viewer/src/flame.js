/** Where the bytes are: each bar is as wide as its share, with its parts in the row below. */
import { button, div, onKeys, span } from "./dom.js";
import { formatBytes, formatShare, heat } from "./format.js";

/** @param {Store} store */
export function flameGraph(store) {
  const { data, total } = store.model;
  if (!data.flames.length) return null;
  const bars = data.flames.map(({ label, row, offset, nbytes, example }, index) =>
    button(
      {
        class: heat(nbytes, total),
        style: `--row:${row};left:${(100 * offset) / total}%;width:${(100 * nbytes) / total}%`,
        title: `${label}: ${formatBytes(nbytes)}, ${formatShare(nbytes, total)} of the total`,
        tabindex: index ? -1 : 0,
      },
      () => store.set({ choice: { ...example, opens: true } }),
      span("", span("clip", label), span("size", formatBytes(nbytes))),
    ),
  );
  store.subscribe(() => {
    for (const [index, { example }] of data.flames.entries()) {
      bars[index].classList.toggle("selected", store.isSelected(example.kind, example.id));
    }
  });
  /** @param {number} step */
  const move = (step) => () => bars[bars.findIndex((bar) => bar.matches(":focus")) + step]?.focus();
  const rows = 1 + Math.max(...data.flames.map((flame) => flame.row));
  return div(
    {
      class: "flame",
      style: `--rows:${rows}`,
      role: "toolbar",
      "aria-label": "Bytes by module",
      onkeydown: onKeys({ ArrowLeft: move(-1), ArrowRight: move(1) }),
    },
    bars,
  );
}
