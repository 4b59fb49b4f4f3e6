// The home view and the search results.

import {getJson} from "./api.js";
import {h, renderAsync, renderCard, renderEmptyState, renderExpandableList} from "./dom.js";
import {formatCount, formatNumber} from "./format.js";
import {buildRoute, getRelationStyle, renderRelationTag, run} from "./graph.js";

const MAX_SEARCH_RESULTS = 50;
const VISIBLE_ROW_COUNT = 10;

/** Render the graph's size, links to the two reviews, the highest-degree entities and the relations. */
export function renderHomeView(_, signal) {
  const attributeCount = Object.keys(run.attributes).length;
  const hubsPromise = getJson("search", {top: VISIBLE_ROW_COUNT}, signal);
  return [
    h("h1", h("bdi", run.name)),
    h("p.muted", [
      formatCount(run.entities, "entity", "entities"), formatCount(run.facts, "fact"),
      formatCount(run.relations.length, "relation"), formatCount(attributeCount, "attribute"),
    ].join(" · ")),
    h(".columns",
      renderReviewLink("links", "Review proposed links", "The likeliest facts that the data lacks."),
      renderReviewLink("audit", "Review suspect facts", "The stored facts that are most likely wrong."),
      renderCard("Best connected", renderAsync(hubsPromise.then(renderEntityRows))),
      renderCard("Relations", renderRelationRows())),
  ];
}

/** Render the entities whose name or identifier matches `text`. */
export async function renderSearchView({text = ""}, signal) {
  const matches = await getJson("search", {text, top: MAX_SEARCH_RESULTS}, signal);
  if (!matches.length) return renderCard("No match", renderEmptyState(`No name holds “${text}”. Try fewer letters.`));
  const isComplete = matches.length < MAX_SEARCH_RESULTS;
  const title = isComplete ? formatCount(matches.length, "match", "matches") : "The best matches";
  return renderCard(title, renderEntityRows(matches));
}

function renderReviewLink(list, title, description) {
  return h("a.card.task", {href: buildRoute("review", {list})}, h("h2", title), h("p.muted", description));
}

/** Render one link per entity, with its name, identifier and degree. */
function renderEntityRows(entities) {
  return h(".rows.results", entities.map(({entity, name, facts: degree}) => h(
    "a.row", {href: buildRoute("entity", {name: entity})},
    h("span.line", h("bdi.name", name), " ", name !== entity && h("bdi.muted", entity)),
    h("span.row-count", formatCount(degree, "fact")),
  )));
}

/** Render the relations by descending triple count, each linked to the review of its proposed links. */
function renderRelationRows() {
  const relations = run.relations.toSorted((a, b) => b.facts - a.facts);
  const renderRow = ({relation, facts: tripleCount}) => h(
    "a.row", {href: buildRoute("review", {relation}), title: "Review its proposals"},
    h("span.line", renderRelationTag(relation)),
    h("i.size", {style: {...getRelationStyle(relation), "--fraction": tripleCount / relations[0].facts}}),
    h("span.row-count", formatCount(tripleCount, "fact")));
  return h(".rows", renderExpandableList(
    relations, VISIBLE_ROW_COUNT, renderRow, count => `Show ${formatNumber(count)} more`));
}
