/** A list of any length that draws only the rows in view. */
import { div, fill, onKeys, onResize, span } from "../dom.js";
import { formatBytes } from "../format.js";

const ROW_HEIGHT = 24;
const SPARE_ROWS = 6;

/** @template Row */
export class Rows {
  /** @type {Row[]} */
  #rows = [];
  #cursor = -1;
  #sheet = div("sheet");

  /** @param {object} options
   * @param {string} options.label
   * @param {string} options.empty what to say when there are no rows
   * @param {(row: Row) => Child[]} options.cells
   * @param {(row: Row) => boolean} options.isSelected
   * @param {(row: Row) => void} options.activate */
  constructor(options) {
    this.options = options;
    const onkeydown = onKeys({
      ArrowDown: () => this.#moveTo(this.#cursor + 1),
      ArrowUp: () => this.#moveTo(this.#cursor - 1),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(this.#rows.length - 1),
      Enter: () => this.#activate(this.#cursor),
    });
    this.element = div(
      {
        class: "rows",
        tabindex: 0,
        role: "listbox",
        "aria-label": options.label,
        onkeydown,
        onscroll: () => this.draw(),
      },
      this.#sheet,
    );
    onResize(this.element, () => this.draw());
  }

  /** @param {Row[]} rows */
  show(rows) {
    this.#rows = rows;
    this.#sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  /** Scrolls to the first selected row, if there is one. */
  revealSelected() {
    const { isSelected } = this.options;
    const isHere = this.#cursor in this.#rows && isSelected(this.#rows[this.#cursor]);
    const index = isHere ? this.#cursor : this.#rows.findIndex(isSelected);
    if (index >= 0) this.#moveTo(index);
    else this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const visible = this.#rows.slice(first, first + clientHeight / ROW_HEIGHT + 2 * SPARE_ROWS);
    const rows = visible.map((row, offset) =>
      div(
        {
          class: first + offset === this.#cursor ? "row cursor" : "row",
          role: "option",
          style: `top:${(first + offset) * ROW_HEIGHT}px`,
          "aria-selected": this.options.isSelected(row),
          onclick: () => this.#activate(first + offset),
        },
        this.options.cells(row),
      ),
    );
    fill(this.#sheet, rows.length ? rows : div("empty", this.options.empty));
  }

  /** @param {number} index */
  #activate(index) {
    if (!(index in this.#rows)) return;
    this.#cursor = index;
    this.options.activate(this.#rows[index]);
  }

  /** @param {number} index */
  #moveTo(index) {
    this.#cursor = Math.max(0, Math.min(index, this.#rows.length - 1));
    const top = this.#cursor * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
    this.draw();
  }
}

/** A size over a bar that shows it against the largest.
 * @param {number} nbytes @param {number} largest */
export function sizeCell(nbytes, largest, text = formatBytes(nbytes), tone = "") {
  const style = `--share:${(100 * Math.abs(nbytes)) / (largest || 1)}%`;
  return span({ class: `meter ${tone}`, style }, text);
}
