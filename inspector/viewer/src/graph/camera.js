/** Pan and zoom. Inside another page the plain wheel is left alone, so that scrolling passes by. */
import { drag } from "d3-drag";
import { select } from "d3-selection";
import { onResize, ownsWindow } from "../dom.js";

const MARGIN = 12;
const SCALES = { least: 0.02, readable: 0.8, most: 3 };

export class Camera {
  #view = { x: 0, y: 0, scale: 1 };

  /** @param {HTMLElement} viewport @param {HTMLElement} canvas */
  constructor(viewport, canvas) {
    this.viewport = viewport;
    this.canvas = canvas;
    const dragging = drag()
      .clickDistance(4)
      .filter((event) =>
        event.touches ? ownsWindow() || viewport.matches(":focus") : !event.button,
      )
      .on("start", () => viewport.focus({ preventScroll: true }))
      .on("drag", ({ dx, dy }) => this.panBy(dx, dy));
    select(/** @type {Element} */ (viewport))
      .call(dragging)
      .style("touch-action", null);
    viewport.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    let width = 0;
    onResize(viewport, () => {
      if (width) this.panBy((viewport.clientWidth - width) / 2, 0);
      width = viewport.clientWidth;
    });
  }

  /** @param {number} x @param {number} y in pixels of the screen */
  panBy(x, y) {
    this.#look(this.#view.x + x, this.#view.y + y, this.#view.scale);
  }

  /** Zooms about a point of the viewport. @param {number} factor */
  zoomBy(factor, pivotX = this.viewport.clientWidth / 2, pivotY = this.viewport.clientHeight / 2) {
    const { x, y, scale } = this.#view;
    const ratio = clamp(factor, SCALES.least / scale, SCALES.most / scale);
    this.#look(pivotX + (x - pivotX) * ratio, pivotY + (y - pivotY) * ratio, scale * ratio);
  }

  /** Shows the whole drawing, or its top where that would take a scale under `least`. */
  fit(least = 0) {
    const { offsetWidth, offsetHeight } = /** @type {HTMLElement} */ (this.canvas.firstChild);
    const { clientWidth, clientHeight } = this.viewport;
    const scale = clamp(Math.min(clientWidth / offsetWidth, clientHeight / offsetHeight), least, 1);
    const x = Math.max(0, (clientWidth - scale * offsetWidth) / 2);
    this.#look(x, Math.max(0, (clientHeight - scale * offsetHeight) / 2), scale);
  }

  isTooWide() {
    const { offsetWidth } = /** @type {HTMLElement} */ (this.canvas.firstChild);
    return offsetWidth * SCALES.readable > this.viewport.clientWidth;
  }

  fitReadably() {
    this.fit(SCALES.readable);
  }

  /** Pans as little as shows the element. Of one that is too large, the top left shows.
   * @param {Element} element */
  bringIntoView(element) {
    const [it, view] = [element, this.viewport].map((each) => each.getBoundingClientRect());
    /** @param {number} before @param {number} after the room on each side @param {number} margin */
    const shift = (before, after, margin) => {
      if (before >= 0 && after >= 0) return 0;
      const wanted = clamp((before + after) / 2, MARGIN, margin);
      return Math.max(wanted - before, Math.min(0, after - wanted));
    };
    this.panBy(
      shift(it.left - view.left, view.right - it.right, MARGIN),
      shift(it.top - view.top, view.bottom - it.bottom, 12 * MARGIN),
    );
  }

  /** @param {WheelEvent} event A pinch on a touchpad arrives as the wheel with Ctrl. */
  #wheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !ownsWindow()) return;
    event.preventDefault();
    const { left, top } = this.viewport.getBoundingClientRect();
    const factor = 2 ** (-clamp(event.deltaY, -40, 40) / 120);
    if (zooms) this.zoomBy(factor, event.clientX - left, event.clientY - top);
    else this.panBy(-event.deltaX, -event.deltaY);
  }

  /** @param {number} x @param {number} y @param {number} scale */
  #look(x, y, scale) {
    this.#view = { x, y, scale };
    this.canvas.style.transform = `translate(${Math.round(x)}px,${Math.round(y)}px) scale(${scale})`;
  }
}

/** @param {number} value @param {number} least @param {number} most */
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
