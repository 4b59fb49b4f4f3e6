// The view that lists the saved decisions.

import {fetchApi} from "./api.js";
import {decisionsByKey, loadDecisions, renderDecisionButtons} from "./decisions.js";
import {h, renderCard, renderEmptyState, renderError, renderExpandableList, showToast} from "./dom.js";
import {formatCount, formatNumber} from "./format.js";
import {buildRoute, pickTriple, renderTripleLine} from "./graph.js";

const VISIBLE_ROW_COUNT = 200;

/** Render the decisions, newest first, with a button that downloads them as CSV. */
export async function renderDecisionsView(_, signal) {
  await loadDecisions();  // another reviewer may have added some
  const decisions = [...decisionsByKey.values()].reverse();
  if (!decisions.length) {
    return renderCard("No decisions yet",
      renderEmptyState(["They will be listed here. ", h("a", {href: "#/review"}, "Start a review")]));
  }
  const renderRow = triple => h(".row",
    h("a.grow", {href: buildRoute("fact", pickTriple(triple))}, renderTripleLine(triple)),
    renderDecisionButtons(triple, signal));
  return h(".stack.narrow",
    h(".toolbar",
      h("h1", "Decisions"),
      h("button", {onclick: () => downloadDecisions().catch(error => showToast(renderError(error)))}, "Download CSV")),
    renderCard(formatCount(decisions.length, "decision"),
      h("p.muted", "The run is unchanged until ", h("code", "gnnlit update"), " takes them in. ",
        "Press a chosen button again to take it back."),
      h(".rows.decisions", renderExpandableList(
        decisions, VISIBLE_ROW_COUNT, renderRow, count => `Show ${formatNumber(count)} more`))));
}

/** Download decisions.csv through a blob URL, since a plain link cannot send the bearer token. */
async function downloadDecisions() {
  const href = URL.createObjectURL(await (await fetchApi("decisions.csv")).blob());
  h("a", {href, download: "decisions.csv"}).click();
  URL.revokeObjectURL(href);
}
