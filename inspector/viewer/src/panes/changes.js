/** What changed from an earlier report: by tensor, module, line or op. */
import { clipped, div, dropdown, span } from "../dom.js";
import { formatChange, formatLine, formatNumber, formatTensor, moduleName } from "../format.js";
import { matcher } from "../search.js";
import { Rows, sizeCell } from "./rows.js";

/** @typedef {{delta: number, texts: string[], change: number, isSum: boolean}} Row */

/** "2×8 f32 → 2×8 bf16", or the one side that there is. @param {Change} change */
export function describeChange({ before, after, kind }) {
  const sides = [before, after].filter((side) => side !== null).map(formatTensor);
  return kind === "resized" ? sides.join(" → ") : `${sides[0]} ${kind}`;
}

/** @param {Store} store */
export function changesPane(store) {
  const { model } = store;
  const { summary, changes, byModule, byLine, byOp } = /** @type {Difference} */ (
    model.data.difference
  );
  /** A sum leads to the largest of its changes.
   * @template Key @param {[Key, number][]} sums @param {keyof Place} field @param {(key: Key) => string} title */
  const summed = (sums, field, title) => () => {
    const firsts = new Map(
      changes.map((it, id) => /** @type {[unknown, number]} */ ([it[field], id])).reverse(),
    );
    return sums.map(([key, delta]) => ({
      delta,
      texts: [title(key)],
      change: firsts.get(key) ?? 0,
      isSum: true,
    }));
  };
  /** @type {Record<string, () => Row[]>} */
  const tables = {
    tensor: () =>
      changes.map((it, change) => {
        const name = `${it.op}.${it.name}${it.count > 1 ? ` ×${formatNumber(it.count)}` : ""}`;
        return {
          delta: it.delta,
          texts: [name, describeChange(it), it.module],
          change,
          isSum: false,
        };
      }),
    module: summed(byModule, "module", moduleName),
    line: summed(byLine, "source", (id) => {
      const source = model.source(id);
      return source ? `${formatLine(source)}  ${source.text}` : "(no line)";
    }),
    op: summed(byOp, "op", String),
  };
  let table = tables.tensor();

  /** @type {Rows<Row>} */
  const rows = new Rows({
    label: "Changes",
    empty: "No changes to list.",
    cells: ({ delta, texts, isSum }) => [
      sizeCell(delta, Math.abs(table[0].delta), formatChange(delta), delta > 0 ? "more" : "less"),
      isSum
        ? span("heading", clipped("", texts[0]))
        : texts.map((text, at) => clipped(at === 1 ? "mono" : "", text)),
    ],
    isSelected: ({ change }) => store.isSelected("change", change),
    activate: ({ change }) => store.select("change", change),
  });

  function update() {
    const matches = matcher(store.state.query);
    rows.show(table.filter((row) => matches(row.texts)));
  }

  store.subscribe((changed) => ("query" in changed ? update() : rows.draw()));
  update();
  return div(
    "pane changes",
    div(
      "lead",
      div("figure", summary.total),
      [...summary.caveats, ...summary.facts].map((it) => div("muted", it)),
    ),
    rows.element,
    div(
      "tools",
      dropdown("By", Object.keys(tables), (name) => {
        table = tables[name]();
        update();
      }),
    ),
  );
}
