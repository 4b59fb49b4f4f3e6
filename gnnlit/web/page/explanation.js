// The explanation of one triple: its probability, the decision buttons, and the reasons.

import {getJson} from "./api.js";
import {renderDecisionButtons} from "./decisions.js";
import {h, renderEmptyState, renderExpandableList} from "./dom.js";
import {formatCount, formatPercent} from "./format.js";
import {pickTriple} from "./graph.js";
import {buildPaths, renderPath} from "./paths.js";

const VISIBLE_REASON_COUNT = 5;
const VISIBLE_PATH_COUNT = 2;

export const fetchExplanation = (triple, signal) => getJson("fact", pickTriple(triple), signal);

/** Render `triple` as an edge, solid if it `isStored` in the data, above its probability and decision buttons. */
export function renderTripleSummary(triple, isStored, signal) {
  const step = {from: triple.head, to: triple.tail, relation: triple.relation, isForward: true};
  const names = {[triple.head]: triple.head_name, [triple.tail]: triple.tail_name};
  return h(isStored ? ".triple-summary" : ".triple-summary.proposed",
    h("p.kicker", isStored ? "Stored in the data" : "Not in the data"),
    renderPath([step], names, [triple.head, triple.tail]),
    h(".decision-bar",
      h("p", h("b", formatPercent(triple.probability)), " chance that it is true"),
      renderDecisionButtons(triple, signal)));
}

/** Render the reasons of an explanation, each with a bar for its weight and the paths that it cites. */
export function renderReasons({reasons, head, tail, names}) {
  if (!reasons.length) return renderEmptyState("Nothing speaks clearly for it or against it.");
  const maxWeight = Math.max(...reasons.map(reason => Math.abs(reason.weight)));
  const renderReason = ({signal, weight, text, facts: citedTriples}) => h(weight < 0 ? ".reason.negative" : ".reason",
    h(".weight", {title: `Signal: ${signal}. Weight: ${weight?.toFixed(2)}`},
      weight < 0 ? "Against" : "For", h("i", {style: {"--fraction": Math.abs(weight) / maxWeight}})),
    h(".reason-body", h("p", text), renderExpandableList(
      buildPaths(citedTriples, head, tail), VISIBLE_PATH_COUNT,
      path => renderPath(path, names, [head, tail]),
      count => `Show ${formatCount(count, "more path")}`,
    )),
  );
  return renderExpandableList(
    reasons, VISIBLE_REASON_COUNT, renderReason, count => `Show ${formatCount(count, "weaker reason")}`);
}
