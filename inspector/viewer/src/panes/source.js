/** The user's lines with the bytes that each keeps, and under each the library lines it led to. */
import { clipped, div, pathEnd, span } from "../dom.js";
import { formatLine } from "../format.js";
import { matcher } from "../search.js";
import { Rows, sizeCell } from "./rows.js";

/** @param {Store} store */
export function sourcePane(store) {
  const { model } = store;
  const { lines } = model.data;
  /** @type {Rows<Line>} */
  const rows = new Rows({
    label: "Source lines",
    empty: "No lines to list.",
    cells({ source: id, nbytes, library }) {
      const source = model.source(id);
      const meter = sizeCell(nbytes, lines[0].nbytes);
      if (!source)
        return [meter, span("muted", "no line"), clipped("muted", "Made outside an observed run.")];
      const tone = library ? "library" : "own";
      const place = Object.assign(pathEnd(tone, formatLine(source)), { title: source.file });
      return [meter, place, clipped(`mono ${tone}`, source.text)];
    },
    isSelected({ source }) {
      const { choice } = store.state;
      if (choice?.kind === "node") return source === model.node(choice.id).source;
      if (choice?.kind === "storage") return source === model.storage(choice.id).place.source;
      return store.isSelected("line", source);
    },
    activate: ({ source }) => source !== null && store.select("line", source),
  });

  function update() {
    const matches = matcher(store.state.query);
    rows.show(
      lines.filter((line) => {
        const source = model.source(line.source);
        return matches(source ? [`${source.file}:${source.line}`, source.text] : []);
      }),
    );
  }

  store.subscribe((changed) => {
    if ("query" in changed) update();
    else if (store.state.pane === "source") rows.revealSelected();
  });
  update();
  return div(
    "pane source",
    div(
      "row titles",
      ["Keeps", "Line", "Code"].map((it) => span("", it)),
    ),
    rows.element,
  );
}
