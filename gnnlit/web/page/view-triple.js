// The view of one triple and its explanation.

import {createDecisionShortcuts} from "./decisions.js";
import {bindShortcuts, h, renderCard} from "./dom.js";
import {fetchExplanation, renderReasons, renderTripleSummary} from "./explanation.js";

export async function renderTripleView(triple, signal) {
  const explanation = await fetchExplanation(triple, signal);
  bindShortcuts(createDecisionShortcuts(() => explanation), signal);
  return h(".stack.narrow",
    h("section.card", renderTripleSummary(explanation, explanation.known, signal)),
    renderCard("Why", renderReasons(explanation)));
}
