/** Memory over forward and backward, stacked by what holds it. Each moment leads to its node. */
import { div, fill, onKeys, onResize, span, svg } from "../dom.js";
import { formatBytes } from "../format.js";

const LAYERS = /** @type {const} */ (["activations", "gradients", "temporaries"]);
const MARGIN = { left: 72, right: 14, top: 26, bottom: 22 };

/** @param {Moment} moment */
const momentBytes = (moment) => LAYERS.reduce((sum, layer) => sum + moment[layer], 0);

/** @param {Moment[]} moments */
const peakOf = (moments) => moments.reduce((a, b) => (momentBytes(b) > momentBytes(a) ? b : a));

/** "peak 1.2 GiB". @param {Payload} data */
export function describePeak({ timeline, simulated }) {
  return `${simulated ? "simulated " : ""}peak ${formatBytes(momentBytes(peakOf(timeline)))}`;
}

/** @param {Store} store */
export function timelinePane(store) {
  const { model } = store;
  const moments = model.data.timeline;
  const peak = moments.indexOf(peakOf(moments));
  const most = momentBytes(moments[peak]) || 1;
  let cursor = peak;
  const readout = div({ class: "tools readout", role: "status" });
  const marks = svg("g", {});
  const chart = div({
    class: "chart",
    tabindex: 0,
    role: "application",
    "aria-label": "Memory over time. The left and right arrows move along it.",
    onpointermove: (event) => mark(momentAt(event)),
    onpointerleave: () => mark(cursor),
    onclick: (event) => choose(momentAt(event)),
    onkeydown: onKeys({
      ArrowLeft: () => choose(cursor - 1),
      ArrowRight: () => choose(cursor + 1),
    }),
  });

  const width = () => chart.clientWidth - MARGIN.left - MARGIN.right;
  /** @param {number} index */
  const x = (index) => MARGIN.left + (width() * index) / moments.length;
  /** @param {number} nbytes */
  const y = (nbytes) =>
    MARGIN.top + (chart.clientHeight - MARGIN.top - MARGIN.bottom) * (1 - nbytes / most);
  /** @param {number} index */
  const clamp = (index) => Math.max(0, Math.min(moments.length - 1, index));

  /** @param {MouseEvent} event */
  function momentAt({ clientX }) {
    const offset = clientX - chart.getBoundingClientRect().left - MARGIN.left;
    return clamp(Math.floor((offset / width()) * moments.length));
  }

  /** @param {number} index */
  function choose(index) {
    cursor = clamp(index);
    const { node } = moments[cursor];
    store.set({ choice: node === null ? null : { kind: "node", id: node } });
  }

  /** Draws the cursor and the selected node's moments, and reads out one. @param {number} index */
  function mark(index) {
    const moment = moments[index];
    const selected = [...moments.keys()].filter((it) => store.isSelected("node", moments[it].node));
    /** @param {number} at @param {string} kind */
    const rule = (at, kind) =>
      svg("path", { class: kind, d: `M${x(at + 0.5)} ${y(most)}V${y(0)}` });
    fill(
      marks,
      rule(index, "cursor"),
      selected.map((it) => rule(it, "chosen")),
    );
    const node = moment.node === null ? null : model.node(moment.node);
    fill(
      readout,
      span(
        "clip where",
        `${formatBytes(momentBytes(moment))} in ${moment.phase}`,
        node && ` at ${node.short} ${node.module}`,
      ),
      LAYERS.map((layer) =>
        span("key", span(`swatch ${layer}`), `${layer} ${formatBytes(moment[layer])}`),
      ),
    );
  }

  /** The outline of the layers up to `depth`. @param {number} depth */
  function area(depth) {
    const steps = moments.map((moment, index) => {
      const nbytes = LAYERS.slice(0, depth + 1).reduce((sum, layer) => sum + moment[layer], 0);
      return `V${y(nbytes)}H${x(index + 1)}`;
    });
    return svg("path", { class: LAYERS[depth], d: `M${x(0)} ${y(0)}${steps.join("")}V${y(0)}Z` });
  }

  /** @param {string} text @param {number} x @param {number} y @param {string} anchor */
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);

  function draw() {
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(most / 6)));
    const ticks = Array.from({ length: 1 + most / step }, (_, index) => index * step);
    const turn = moments.filter((moment) => moment.phase === "forward").length;
    const side = ["start", "middle", "end"][Math.round((2 * peak) / moments.length)];
    fill(
      chart,
      svg(
        "svg",
        {},
        ticks.map((tick) => [
          svg("path", { class: "grid", d: `M${x(0)} ${y(tick)}h${width()}` }),
          label(formatBytes(tick), x(0) - 6, y(tick) + 4, "end"),
        ]),
        [2, 1, 0].map(area),
        svg("path", { class: "turn", d: `M${x(turn)} ${y(most)}V${y(0) + 18}` }),
        turn > 0 && label("forward", x(turn / 2), y(0) + 15, "middle"),
        label("backward", x((turn + moments.length) / 2), y(0) + 15, "middle"),
        svg(
          "g",
          { class: "peak" },
          svg("circle", { cx: x(peak + 0.5), cy: y(most), r: 3 }),
          label(describePeak(model.data), x(peak + 0.5), y(most) - 8, side),
        ),
        marks,
      ),
    );
    mark(cursor);
  }

  onResize(chart, draw);
  store.subscribe(() => chart.clientWidth && mark(cursor));
  return div("pane timeline", chart, readout);
}
