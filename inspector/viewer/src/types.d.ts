/** The minified style sheet, which the build puts in. */
declare const STYLES: string;

/** What `inspector/render/html/payload.py` sends. */
interface Payload {
  pane: string;
  node: number | null;
  /** Whether views and parameters start out visible. */
  showAll: boolean;
  summary: Summary;
  environment: Record<string, boolean | number | string>;
  roots: number[];
  sources: SourceLine[];
  nodeForms: NodeForm[];
  /** Each node's form. */
  nodes: number[];
  /** A reference for each input of each node. */
  inputs: number[];
  storageForms: StorageForm[];
  /** Each storage's form. */
  storages: number[];
  /** A reference to the storage of each stored slot of each node. None means the next new one. */
  slots: number[];
  /** A reference to the node that computed the tensor in each of those slots. */
  producers: number[];
  groupForms: GroupForm[];
  /** Four numbers a group, in preorder: form, depth, distance from the last start, and length. */
  groups: number[];
  /** The groups that start out open. */
  open: number[];
  flames: Flame[];
  suggestions: Suggestion[];
  problems: Problem[];
  formulas: Record<string, string>;
  lines: Line[];
  timeline: Moment[];
  /** Whether the timeline is worked out, and not measured. */
  simulated: boolean;
  difference: Difference | null;
}

/** An index into `Payload.sources`. */
type SourceId = number | null;

interface SourceLine {
  file: string;
  line: number;
  text: string;
  caller: SourceId;
}

interface Summary {
  title: string;
  total: string;
  can_go: string | null;
  setting: string;
  caveats: string[];
  facts: string[];
}

interface Shaped {
  shape: number[] | null;
  dtype: string | null;
}

interface Place {
  module: string;
  source: SourceId;
  op: string | null;
}

interface NodeForm extends Place {
  name: string;
  short: string;
  role: "op" | "view" | "parameter" | "leaf";
  wraps: string | null;
  earlier: boolean;
  inputs: number;
  outputs: Shaped[];
  values: [string, string][];
  slots: SlotForm[];
}

interface SlotForm extends Shaped {
  name: string;
  state: "held" | "empty" | "freed" | "modified" | "recomputed" | "packed" | "opaque";
  strides: number[] | null;
  nbytes: number;
  stored: boolean;
  writer: { op: string; source: SourceId } | null;
}

/** `storage` and `producer` are -1 where there is none. */
interface Slot extends SlotForm {
  storage: number;
  producer: number;
}

interface StorageForm extends Shaped {
  nbytes: number;
  device: string;
  kind: "parameter" | "buffer" | "input" | "activation" | "unknown";
  name: string | null;
  /** Whether it is part of the total. */
  counted: boolean;
  /** The first slot that holds it. */
  slot: string;
  maker: Place;
  /** Where its bytes are charged. */
  place: Place;
}

interface GroupForm {
  kind: "module" | "repeat" | "step" | "section";
  label: string;
  path: string;
  summary: string;
}

/** The nodes from `start` up to `stop`. */
interface Span {
  start: number;
  stop: number;
}

interface Group extends Span {
  id: number;
  form: GroupForm;
  parent: Group | null;
  /** Its place among its parent's children. */
  index: number;
  children: Group[];
}

interface Flame {
  label: string;
  row: number;
  offset: number;
  nbytes: number;
  example: Choice;
}

interface Suggestion {
  rule: string;
  title: string;
  why: string;
  bytes_freed: number;
  effect: "identical" | "rounding" | "changes-training";
  code: string;
  nodes: number[];
  source: SourceId;
  formula: string | null;
  better_formula: string | null;
  only_on: string | null;
  slim_rule: string | null;
  slim_bytes_freed: number;
}

interface Problem {
  kind: string;
  message: string;
  sources: SourceId[];
  nodes: number[];
}

interface Line {
  source: SourceId;
  nbytes: number;
  library: boolean;
}

interface Moment {
  phase: "forward" | "backward";
  node: number | null;
  activations: number;
  gradients: number;
  temporaries: number;
}

interface Change extends Place {
  name: string;
  kind: "appeared" | "vanished" | "resized";
  before: (Shaped & { nbytes: number }) | null;
  after: (Shaped & { nbytes: number }) | null;
  count: number;
  nodes: number[];
  delta: number;
}

interface Difference {
  summary: Summary;
  delta: number;
  changes: Change[];
  byModule: [string, number][];
  byOp: [string, number][];
  byLine: [SourceId, number][];
}

/** What is selected. The id of a line is that of its source. */
interface Choice {
  kind: "node" | "storage" | "group" | "line" | "suggestion" | "problem" | "change";
  id: number;
  /** Whether a group should open, and not just show. */
  opens?: boolean;
}

interface State {
  pane: string;
  choice: Choice | null;
  query: string;
}

/** One box of the graph: a node, a folded or open group, or the rest of a group open at one child. */
interface Box extends Span {
  kind: "node" | "folded" | "open" | "rest";
  /** The group itself. For a node or a rest, the group around it. */
  group: Group;
  boxes: Box[];
}

type Model = import("./model.js").Model;
type Store = import("./store.js").Store;
type Child = Node | string | null | undefined | false | Child[];
