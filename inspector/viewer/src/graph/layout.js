/** Placing the boxes of one open group, top to bottom in forward order.
 *
 * Each group is laid out on its own and is then one box in its parent, so opening one is quick
 * and moves little else. Edges meet a box at its spine, which need not be its middle.
 */
import { Graph, layout } from "@dagrejs/dagre";
import { IN, OUT } from "./wiring.js";

/** @typedef {{left: number, right: number, height: number}} Extent about the spine */
/** @typedef {{x: number, y: number}} Point */

const GAP = 14;
const RANK_GAP = 18;
/** dagre's time grows with the ranks that edges cross. Edges past this go straight across. */
const MAX_RANKS_CROSSED = 300;

/** @param {Extent[]} extents @param {[number, number][]} edges */
export function arrange(extents, edges) {
  const graph = new Graph().setGraph({ nodesep: GAP, edgesep: 8, ranksep: RANK_GAP });
  /** @type {Map<number, Extent & Point>} */
  const spots = new Map(extents.map((extent, index) => [index, { ...extent, x: 0, y: 0 }]));
  for (const port of [IN, OUT].filter((it) => edges.some((edge) => edge.includes(it)))) {
    spots.set(port, { left: 0, right: 0, height: 0, x: 0, y: 0 });
  }
  for (const [id, { left, right, height }] of spots) {
    graph.setNode(String(id), { width: 2 * Math.min(left, right), height });
  }
  const routes = new Set(routed(edges, extents.length));
  for (const [from, to] of routes) {
    graph.setEdge(String(from), String(to), { weight: from >= 0 && to === from + 1 ? 2 : 1 });
  }
  // Ports belong on the frame, above or below even the boxes that do not use them.
  const [sources, sinks] = [graph.sources(), graph.sinks()];
  if (spots.has(IN))
    tether(
      graph,
      sources.map((id) => [String(IN), id]),
    );
  if (spots.has(OUT))
    tether(
      graph,
      sinks.map((id) => [id, String(OUT)]),
    );
  layout(graph);

  for (const [id, spot] of spots) ({ x: spot.x, y: spot.y } = graph.node(String(id)));
  /** @type {Point[][]} Of an edge's points, every second one lies level with a row of boxes. */
  const bends = edges.map(([from, to]) => {
    const points = graph.edge(String(from), String(to))?.points ?? [];
    return points
      .slice(1, -1)
      .filter((/** @type {Point} */ _, /** @type {number} */ index) => index % 2);
  });
  const all = [...spots.values(), ...bends.flat().map((it) => Object.assign(it, BEND))];
  spread(all);

  const left = Math.min(0, ...all.map((it) => it.x - it.left));
  const rowHeights = new Map();
  for (const spot of all) {
    spot.x -= left;
    rowHeights.set(spot.y, Math.max(rowHeights.get(spot.y) ?? 0, spot.height));
  }
  /** @param {number} id */
  const at = (id) => /** @type {Extent & Point} */ (spots.get(id));
  return {
    spots: extents.map((_, index) => at(index)),
    paths: edges.map(([from, to], index) => ({
      d: path(at(from), bends[index], at(to), rowHeights),
      isRouted: routes.has(edges[index]),
    })),
    width: Math.max(0, ...all.map((it) => it.x + it.right)),
    height: Math.max(0, ...all.map((it) => it.y + it.height / 2)),
    entry: spots.get(IN),
    exit: spots.get(OUT),
  };
}

const BEND = { left: 0, right: 0, height: 0 };

/** The shortest edges, as many as dagre can route quickly.
 * @param {[number, number][]} edges @param {number} boxes */
function routed(edges, boxes) {
  /** @param {[number, number]} edge */
  const length = ([from, to]) => (to === OUT ? boxes : to) - from;
  let crossed = 0;
  return edges
    .toSorted((a, b) => length(a) - length(b))
    .filter((edge, index) => {
      crossed += length(edge) - 1;
      return crossed <= MAX_RANKS_CROSSED || index < boxes;
    });
}

/** Adds edges that only order their ends. @param {Graph} graph @param {string[][]} edges */
function tether(graph, edges) {
  for (const [from, to] of edges) {
    if (from !== to && !graph.hasEdge(from, to)) graph.setEdge(from, to, { weight: 0.01 });
  }
}

/** Moves columns right until lopsided boxes clear their neighbours. What was in line stays so.
 * @param {(Extent & Point)[]} spots */
function spread(spots) {
  const columns = Map.groupBy(
    spots.toSorted((a, b) => a.x - b.x),
    (spot) => Math.round(spot.x),
  );
  /** @type {Map<number, number>} */
  const rowEnds = new Map();
  let shift = 0;
  for (const column of columns.values()) {
    for (const { x, y, left } of column) {
      shift = Math.max(shift, (rowEnds.get(y) ?? -Infinity) + GAP / 2 + left - x);
    }
    for (const spot of column) {
      spot.x += shift;
      rowEnds.set(spot.y, spot.x + spot.right);
    }
  }
}

/** Straight down beside each row of boxes, and curved only in the gaps between rows.
 * @param {Extent & Point} from @param {Point[]} bends @param {Extent & Point} to
 * @param {Map<number, number>} rowHeights */
function path(from, bends, to, rowHeights) {
  /** @param {Point} point */
  const half = ({ y }) => (rowHeights.get(y) ?? 0) / 2;
  let data = `M${from.x} ${from.y + from.height / 2}`;
  /** @type {Point} */
  let last = from;
  for (const next of [...bends, to]) {
    const [top, bottom] = [last.y + half(last), next.y - half(next)];
    const middle = (top + bottom) / 2;
    data += `V${top}C${last.x} ${middle} ${next.x} ${middle} ${next.x} ${bottom}`;
    last = next;
  }
  return `${data}V${to.y - to.height / 2}`;
}
