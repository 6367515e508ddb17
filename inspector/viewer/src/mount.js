/** Puts the viewer together. */
import { detailPane } from "./detail/index.js";
import { button, div, html, onKeys, ownsWindow, span } from "./dom.js";
import { flameGraph } from "./flame.js";
import { formatNumber } from "./format.js";
import { graphPane } from "./graph/index.js";
import { header } from "./header.js";
import { Model } from "./model.js";
import { changesPane } from "./panes/changes.js";
import { sourcePane } from "./panes/source.js";
import { suggestionsPane } from "./panes/suggestions.js";
import { tensorsPane } from "./panes/tensors.js";
import { timelinePane } from "./panes/timeline.js";
import { inflate } from "./payload.js";
import { Store } from "./store.js";

/** @typedef {Record<string, (store: Store) => HTMLElement>} Panes */

/** Shows a report in `element`, in a shadow root, so that no style or id meets the page's own.
 * @param {HTMLElement} element @param {string} payload @param {Partial<State>} state */
export async function mount(element, payload, state = {}) {
  const data = await inflate(payload);
  /** @type {Panes} */
  const panes = {
    graph: graphPane,
    tensors: tensorsPane,
    source: sourcePane,
    suggestions: suggestionsPane,
    ...(data.timeline.length && { timeline: timelinePane }),
    ...(data.difference && { changes: changesPane }),
  };
  const store = new Store(new Model(data), {
    pane: state.pane && state.pane in panes ? state.pane : data.pane,
    choice: data.node === null ? null : { kind: "node", id: data.node },
    query: state.query ?? "",
  });

  const search = searchBox(store);
  const body = div("body", panels(store, panes), detailPane(store));
  const onkeydown = onKeys({
    "/": () => search.select(),
    Escape: () => store.set({ choice: null }),
  });
  const viewer = div(
    { class: ownsWindow() ? "viewer alone" : "viewer", tabindex: -1, onkeydown },
    header(store),
    flameGraph(store),
    div("bar", tabs(store, Object.keys(panes)), search),
    body,
  );
  const root = element.shadowRoot ?? element.attachShadow({ mode: "open" });
  root.replaceChildren(html("style", {}, STYLES), viewer);
  viewer.addEventListener("click", (event) => {
    // A button that replaces itself would take the keyboard's focus out of the viewer with it.
    if (event.isTrusted && !root.activeElement) viewer.focus({ preventScroll: true });
  });
  store.set({ pane: store.state.pane });
  return store;
}

/** Each pane is built when it is first shown. @param {Store} store @param {Panes} panes */
function panels(store, panes) {
  /** @type {Record<string, HTMLElement>} */
  const built = {};
  const element = div({ class: "panels", role: "tabpanel" });
  store.subscribe(({ pane }) => {
    if (!pane) return;
    built[pane] ??= element.appendChild(panes[pane](store));
    for (const [name, it] of Object.entries(built)) it.hidden = name !== pane;
    element.dataset.pane = pane;
  });
  return element;
}

/** @param {Store} store @param {string[]} names */
function tabs(store, names) {
  const { suggestions, problems } = store.model.data;
  const findings = suggestions.length + problems.length;
  const buttons = names.map((pane) =>
    button(
      { role: "tab" },
      () => store.set({ pane }),
      pane[0].toUpperCase() + pane.slice(1),
      pane === "suggestions" && findings > 0 && span("count", formatNumber(findings)),
    ),
  );
  store.subscribe(() => {
    for (const [index, tab] of buttons.entries()) {
      tab.ariaSelected = String(names[index] === store.state.pane);
      tab.tabIndex = names[index] === store.state.pane ? 0 : -1;
    }
  });
  /** @param {number} step */
  const move = (step) => () => {
    const next = buttons.at((names.indexOf(store.state.pane) + step) % names.length);
    next?.click();
    next?.focus();
  };
  const onkeydown = onKeys({ ArrowLeft: move(-1), ArrowRight: move(1) });
  return div({ role: "tablist", onkeydown }, buttons);
}

/** @param {Store} store */
function searchBox(store) {
  const input = html("input", {
    type: "search",
    value: store.state.query,
    placeholder: "Op, module or shape  /",
    "aria-label": "Search",
    oninput: () => store.set({ query: input.value, choice: null }),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      event.stopPropagation();
      if (event.key !== "Enter") return;
      store.selectNext(store.model.costliestFirst(store.matches), event.shiftKey ? -1 : 1);
    },
  });
  store.subscribe(({ query }) => {
    if (query !== undefined) input.value = query;
  });
  return input;
}
