/** Every problem and suggestion in full, with room for the code. */
import { NO_ADVICE, problemCard, suggestionCard } from "../detail/advice.js";
import { div } from "../dom.js";

/** @param {Store} store */
export function suggestionsPane(store) {
  const { problems, suggestions } = store.model.data;
  const cards = suggestions.map((_, id) => suggestionCard(store, id, id === 0));
  const element = div(
    "pane suggestions",
    problems.map((_, id) => problemCard(store, id)),
    cards.length ? cards : div("empty", NO_ADVICE),
  );
  store.subscribe(({ pane }) => {
    const { choice } = store.state;
    if (pane !== "suggestions" || choice?.kind !== "suggestion") return;
    cards[choice.id].querySelector("details")?.setAttribute("open", "");
    element.scrollTop = cards[choice.id].offsetTop - 10;
  });
  return element;
}
