// The view of one entity: its neighbourhood, triples, literals and predicted links.

import {getJson, pollJob} from "./api.js";
import {renderDecisionButtons} from "./decisions.js";
import {h, renderAsync, renderCard, renderEmptyState, renderError, setChildren, showToast} from "./dom.js";
import {formatCount, formatLiteral, formatNumber, formatPercent} from "./format.js";
import {
  MIN_LINK_PROBABILITY, buildRoute, pickTriple, renderEntityLink, renderProbability, renderRelationTag,
  renderTripleLine, run, stripNamespace,
} from "./graph.js";
import {renderNeighbourhood} from "./neighbourhood.js";

const PAGE_SIZE = 200;
const PROPOSED_LINK_COUNT = 8;
const SIMILAR_ENTITY_COUNT = 8;

/** Render the entity `name`. The cards that need the model load asynchronously. */
export async function renderEntityView({name}, signal) {
  const profile = await getJson("entity", {name}, signal);
  const linksPromise = getJson("missing", {name, top: PROPOSED_LINK_COUNT}, signal);
  const similarPromise = getJson("neighbors", {name, top: SIMILAR_ENTITY_COUNT}, signal);
  const diagram = h("div", renderNeighbourhood(profile, [], signal));
  // The card "Probably missing" reports a failure of this request.
  linksPromise.then(links => setChildren(diagram, renderNeighbourhood(profile, links, signal)), () => {});
  return [
    h("h1", h("bdi", profile.name)),
    h("p.muted", profile.entity !== profile.name && [h("bdi", profile.entity), " · "],
      formatCount(profile.facts, "fact")),
    h(".columns.wide-first",
      h(".stack",
        renderCard("Neighbourhood", diagram),
        renderCard("Facts", renderTripleGroups(profile, signal))),
      h(".stack",
        renderCard("Probably missing",
          renderAsync(linksPromise.then(links => renderProposedLinks(links, profile, signal)))),
        renderCard("Values", renderLiterals(profile.values), renderImputationButton(profile, signal)),
        renderCard("Similar", renderAsync(similarPromise.then(renderSimilarEntities))))),
  ];
}

/** Render the predicted `links` with decision buttons. Improbable ones are skipped. */
function renderProposedLinks(links, profile, signal) {
  const probableLinks = links.filter(link => link.probability >= MIN_LINK_PROBABILITY);
  if (!probableLinks.length) return renderEmptyState("No link seems to be missing.");
  return h(".rows.proposals", probableLinks.map(link => h(".row",
    h("a.grow", {href: buildRoute("fact", pickTriple(link)), title: "Show the reasons"},
      renderTripleLine(link, profile.entity), renderProbability(link.probability)),
    renderDecisionButtons(link, signal))));
}

/** Render the entity's triples grouped by relation: outgoing ones first, then incoming ones. */
function renderTripleGroups(profile, signal) {
  if (!profile.groups.length) return renderEmptyState("It is in no fact.");
  const [outgoing, incoming] = ["head", "tail"].map(slot => profile.groups
    .filter(group => group.end === slot)
    .map(group => h(".group",
      h("h3", renderRelationTag(group.relation), group.count > 1 && h("span.count", formatNumber(group.count))),
      renderPaginatedNeighbours(profile.entity, group, signal))));
  return [outgoing, incoming.length > 0 && h("p.kicker", "Pointing here"), incoming];
}

/** Render the first neighbours of `entity` under one relation, and a button that loads the next page. */
function renderPaginatedNeighbours(entity, {relation, end, count, first}, signal) {
  let loadedCount = 0;
  const loadButton = h("button.text-button", {onclick: loadNextPage});

  function appendRows(rows) {
    loadButton.before(...rows.map(row => renderEntityLink(row.entity, row.name, ".chip")));
    loadedCount += rows.length;
    if (loadedCount < count) setChildren(loadButton, `${formatNumber(count - loadedCount)} more`);
    else loadButton.remove();
  }

  async function loadNextPage() {
    loadButton.disabled = true;
    try {
      appendRows(await getJson("facts", {name: entity, relation, end, skip: loadedCount, top: PAGE_SIZE}, signal));
    } catch (error) {
      if (!signal.aborted) showToast(renderError(error));
    } finally {
      loadButton.disabled = false;
    }
  }

  const list = h(".chips", loadButton);
  appendRows(first);
  return list;
}

function renderLiterals(literals) {
  if (!literals.length) return renderEmptyState("It has no number, date or category.");
  return h("dl", literals.map(literal => renderLiteralRow(literal)));
}

function renderLiteralRow({attribute, value}, note) {
  return h("div", h("dt", {title: attribute}, h("bdi", stripNamespace(attribute))),
    h("dd", h("bdi", formatLiteral(value)), note && h("small.muted", note)));
}

/** Render an imputed literal with its uncertainty: a category's probability, or else a 90% interval. */
function renderImputedRow(row) {
  const {low, high, probability} = row;
  if (low === null) return renderLiteralRow(row, `${formatPercent(probability)} likely`);
  // An end date that probably lies in the future is not missing.
  if (probability !== null && probability < 0.5) return renderLiteralRow({...row, value: "Probably none yet"});
  return renderLiteralRow(row, `90% sure: ${formatLiteral(low)} to ${formatLiteral(high)}`);
}

/**
 * Render a button that imputes the entity's missing literals, or return null if none is missing.
 *
 * Imputation runs only on request, because the first call for an attribute fits a model.
 */
function renderImputationButton(profile, signal) {
  const presentAttributes = new Set(profile.values.map(literal => literal.attribute));
  const isComplete = Object.entries(run.attributes).every(
    ([attribute, type]) => type === "text" || presentAttributes.has(attribute));
  if (isComplete) return null;
  const onclick = () => pollJob("fill", {entity: profile.entity}, signal, container, "Guessing").then(
    rows => setChildren(container, rows.length
      ? [h("p.kicker", "Guessed"), h("dl", rows.map(renderImputedRow))]
      : renderEmptyState("No value seems to be missing.")),
    error => {
      if (!signal.aborted) setChildren(container, renderError(error));
    },
  );
  const container = h(".imputation", h("button.text-button", {onclick}, "Guess missing values"));
  return container;
}

function renderSimilarEntities(rows) {
  if (!rows.length) return renderEmptyState("There is no other entity.");
  return h(".chips", rows.map(row => renderEntityLink(row.entity, row.name, ".chip")));
}
