/** Pan and zoom. Inside another page the plain wheel is left alone, so that scrolling passes by. */
import { select } from "d3-selection";
import { zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { ownsWindow } from "../dom.js";

const MARGIN = 12;
const READABLE = 0.8;

export class Camera {
  /** @param {HTMLElement} viewport @param {HTMLElement} canvas */
  constructor(viewport, canvas) {
    this.viewport = viewport;
    this.canvas = canvas;
    this.target = select(/** @type {Element} */ (viewport));
    this.zoom = zoom()
      .scaleExtent([0.02, 3])
      .clickDistance(4)
      .wheelDelta((event) => -Math.max(-50, Math.min(50, event.deltaY)) / 200)
      .filter((event) => {
        if (event.type === "wheel") return event.ctrlKey || event.metaKey;
        return event.touches ? event.touches.length > 1 || ownsWindow() : !event.button;
      })
      .on("zoom", ({ transform: { x, y, k } }) => {
        canvas.style.transform = `translate(${Math.round(x)}px,${Math.round(y)}px) scale(${k})`;
      });
    this.target.call(this.zoom).on("dblclick.zoom", null);
    if (ownsWindow()) {
      viewport.addEventListener("wheel", (event) => this.panBy(-event.deltaX, -event.deltaY));
    }
  }

  /** @param {number} factor */
  zoomBy(factor) {
    this.zoom.scaleBy(this.target, factor);
  }

  /** @param {number} x @param {number} y in pixels of the screen */
  panBy(x, y) {
    const { k } = zoomTransform(this.viewport);
    this.zoom.translateBy(this.target, x / k, y / k);
  }

  /** Shows the whole drawing, or its top where that would take a scale under `smallest`. */
  fit(smallest = 0) {
    const { offsetWidth, offsetHeight } = /** @type {HTMLElement} */ (this.canvas.firstChild);
    const { clientWidth, clientHeight } = this.viewport;
    const scale = Math.min(1, clientWidth / offsetWidth, clientHeight / (offsetHeight + MARGIN));
    const k = Math.max(smallest, scale);
    const x = Math.max(0, (clientWidth - k * offsetWidth) / 2);
    const y = Math.max(0, (clientHeight - k * offsetHeight) / 2) - MARGIN * k;
    this.zoom.transform(this.target, zoomIdentity.translate(x, y).scale(k));
  }

  fitReadably() {
    this.fit(READABLE);
  }

  /** Pans as little as shows the element. Of one that is too large, the top left shows.
   * @param {Element} element */
  bringIntoView(element) {
    const [it, view] = [element, this.viewport].map((each) => each.getBoundingClientRect());
    /** @param {number} before @param {number} after the room on each side @param {number} margin */
    const shift = (before, after, margin) => {
      const wanted = Math.max(MARGIN, Math.min(margin, (before + after) / 2));
      return Math.max(wanted - before, Math.min(0, after - wanted));
    };
    this.panBy(
      shift(it.left - view.left, view.right - it.right, MARGIN),
      shift(it.top - view.top, view.bottom - it.bottom, 5 * MARGIN),
    );
  }
}
