/** Every storage that the graph keeps, one a row: sorted, filtered and grouped as the reader likes. */
import { button, checkbox, clipped, div, dropdown, fill, pathEnd, span } from "../dom.js";
import { count, formatBytes, formatLine, formatTensor, moduleName } from "../format.js";
import { storageKind } from "../graph/cards.js";
import { matcher, placeTexts } from "../search.js";
import { Rows, sizeCell } from "./rows.js";

/** @typedef {{title: string, storages: number[], nbytes: number}} Heading */
/** @typedef {(storage: number) => string | number} Key */

const collator = new Intl.Collator("en", { numeric: true });

/** @param {Store} store */
export function tensorsPane(store) {
  const { model } = store;
  const { storages: formOf, storageForms } = model.data;
  /** @param {number} storage */
  const holder = (storage) => model.node(model.firstHolder[storage]);
  /** @type {Record<string, Key>} All storages of one form have the same keys. */
  const columns = {
    Size: (it) => -model.storage(it).nbytes,
    "Saved by": (it) => `${holder(it).short}.${model.storage(it).slot}`,
    Shape: (it) => formatTensor(model.storage(it)),
    Module: (it) => model.storage(it).name ?? model.storage(it).place.module,
    Line: (it) => {
      const source = model.source(model.storage(it).place.source);
      return source ? formatLine(source) : "";
    },
  };
  /** @type {Record<string, Key>} */
  const groupings = {
    module: (it) => moduleName(model.storage(it).place.module),
    op: (it) => model.storage(it).place.op ?? "",
    line: (it) => {
      const source = model.source(model.storage(it).place.source);
      return source ? `${formatLine(source)}  ${source.text}` : "(no line)";
    },
    dtype: (it) => model.storage(it).dtype ?? "",
  };
  /** One storage of each form. */
  const examples = storageForms.map(() => 0);
  for (const [storage, form] of formOf.entries()) examples[form] = storage;

  const options = { sort: "Size", direction: 1, grouping: "nothing", everything: false };
  const expanded = new Set();
  let largest = 0;
  const status = span({ class: "status clip", role: "status" });
  const titles = div("row titles");

  /** @type {Rows<number | Heading>} */
  const rows = new Rows({
    label: "Saved tensors",
    empty: "No saved tensors to list.",
    cells: (row) => (typeof row === "number" ? tensorCells(row) : headingCells(row)),
    isSelected: (row) => typeof row === "number" && isSelected(row),
    activate(row) {
      if (typeof row === "number") return store.select("storage", row);
      if (!expanded.delete(row.title)) expanded.add(row.title);
      update();
    },
  });

  /** @param {number} storage */
  function isSelected(storage) {
    return (
      store.isSelected("storage", storage) || store.isSelected("node", model.firstHolder[storage])
    );
  }

  /** @param {number} storage */
  function tensorCells(storage) {
    const form = model.storage(storage);
    const [, ...texts] = Object.values(columns).map((key) => String(key(storage)));
    const note = form.kind === "activation" && form.counted ? "" : ` (${storageKind(form)})`;
    return [
      sizeCell(form.nbytes, largest, undefined, form.counted ? "" : "muted"),
      clipped("", texts[0] + note),
      clipped("mono", texts[1]),
      pathEnd("", texts[2]),
      clipped("muted", texts[3]),
    ];
  }

  /** @param {Heading} heading */
  function headingCells({ title, storages, nbytes }) {
    const toggle = span("toggle", expanded.has(title) ? "−" : "+");
    const tensors = span("muted", count(storages.length, "tensor"));
    return [sizeCell(nbytes, largest), span("heading", toggle, clipped("", title), tensors)];
  }

  /** The storages to list, in order. Forms are sorted, and their storages follow them. */
  function listed() {
    const matches = matcher(store.state.query);
    const keys = examples.map(columns[options.sort]);
    const forms = [...storageForms.keys()].filter((index) => {
      const form = storageForms[index];
      const texts = [
        holder(examples[index]).name,
        form.slot,
        form.name,
        form.dtype,
        formatTensor(form),
      ];
      return (
        (form.counted || options.everything) &&
        matches([...texts, ...placeTexts(model, form.place)])
      );
    });
    forms.sort((a, b) => options.direction * compare(keys[a], keys[b]));
    const byForm = Map.groupBy(formOf.keys(), (storage) => formOf[storage]);
    return forms.flatMap((form) => byForm.get(form) ?? []);
  }

  /** @param {number[]} storages */
  const sum = (storages) => storages.reduce((total, it) => total + model.storage(it).nbytes, 0);

  /** @param {number[]} storages @returns {Heading[]} */
  function grouped(storages) {
    const keys = examples.map((it) => String(groupings[options.grouping](it)));
    return [...Map.groupBy(storages, (it) => keys[formOf[it]])]
      .map(([title, members]) => ({ title, storages: members, nbytes: sum(members) }))
      .sort((a, b) => b.nbytes - a.nbytes);
  }

  function update() {
    const storages = listed();
    fill(status, `${count(storages.length, "storage")}, ${formatBytes(sum(storages))}`);
    if (options.grouping in groupings) {
      const headings = grouped(storages);
      largest = headings[0]?.nbytes;
      rows.show(headings.flatMap((it) => (expanded.has(it.title) ? [it, ...it.storages] : [it])));
    } else {
      largest = storages.reduce((most, it) => Math.max(most, model.storage(it).nbytes), 0);
      rows.show(storages);
    }
    for (const title of titles.children) {
      const descends = (options.sort === "Size") === options.direction > 0;
      title.className = title.textContent === options.sort ? (descends ? "down" : "up") : "";
    }
  }

  /** @param {Partial<typeof options>} changed */
  function choose(changed) {
    Object.assign(options, changed);
    update();
  }

  /** @param {string} sort */
  const sortBy = (sort) =>
    choose({ sort, direction: sort === options.sort ? -options.direction : 1 });
  fill(
    titles,
    Object.keys(columns).map((name) => button("", () => sortBy(name), name)),
  );
  store.subscribe((changed) => {
    if ("query" in changed) update();
    else if (store.state.pane === "tensors") rows.revealSelected();
  });
  update();
  return div(
    "pane tensors",
    titles,
    rows.element,
    div(
      "tools",
      dropdown("Group by", ["nothing", ...Object.keys(groupings)], (grouping) =>
        choose({ grouping }),
      ),
      checkbox("Parameters and inputs", false, (everything) => choose({ everything })),
      status,
    ),
  );
}

/** @param {string | number} a @param {string | number} b */
function compare(a, b) {
  return typeof a === "number" ? a - Number(b) : collator.compare(a, String(b));
}
