/** How much is kept, how much can go, and any reason to doubt the total. */
import { button, clipped, div, html, span } from "./dom.js";
import { count, formatChange } from "./format.js";
import { describePeak } from "./panes/timeline.js";

/** @param {Store} store */
export function header(store) {
  const { summary, problems, suggestions, timeline, difference, environment } = store.model.data;
  const covered = suggestions.filter((it) => it.slim_rule).length;
  /** @param {string} tone @param {string} pane @param {string} text */
  const chip = (tone, pane, text) =>
    button(`chip ${tone}`, () => store.set({ pane, choice: null }), text);
  const [, qualifier, figure, rest] = summary.total.match(/^(\D*)(\S+ \S+)(.*)$/) ?? [];
  const settings = Object.entries(environment).map(([name, value]) => `${name}: ${value}`);
  return html(
    "header",
    {},
    div(
      "headline",
      clipped("title", summary.title),
      span("total", qualifier, html("b", {}, figure), rest),
      problems.length > 0 && chip("bad", "suggestions", `⚠ ${count(problems.length, "problem")}`),
      summary.can_go && chip("good", "suggestions", summary.can_go),
      covered > 0 && chip("good", "suggestions", `slim() applies ${count(covered, "suggestion")}`),
      timeline.length > 0 && chip("", "timeline", describePeak(store.model.data)),
      difference &&
        chip(
          difference.delta > 0 ? "bad" : "",
          "changes",
          `${formatChange(difference.delta)} from before`,
        ),
      span({ class: "setting clip", title: settings.join("\n") }, summary.setting),
    ),
    summary.caveats.map((caveat) => div({ class: "caveat", role: "note" }, caveat)),
  );
}
