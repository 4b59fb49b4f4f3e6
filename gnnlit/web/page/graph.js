// The run's summary, and the components that display an entity, a relation or a triple.

import {encodeQuery, getJson} from "./api.js";
import {h} from "./dom.js";
import {formatPercent} from "./format.js";

export const MIN_LINK_PROBABILITY = 0.01;  // less probable links are not proposed
const FIRST_HUE = 250;
const GOLDEN_ANGLE = 137.5;  // as the step between hues, it keeps any few relations distinguishable

export const run = {};
const relationStyles = new Map();

/** Fetch the run's summary into `run`, and assign each relation a short name and a hue. */
export async function loadRun() {
  Object.assign(run, await getJson("run"));
  const shortNames = abbreviateNames(run.relations.map(relation => relation.name));
  run.relations.forEach(({relation}, index) => {
    relationStyles.set(relation, {name: shortNames[index], hue: (FIRST_HUE + GOLDEN_ANGLE * index) % 360});
  });
}

/** Replace each path-like name, such as /film/film/genre, with its shortest unique abbreviation. */
function abbreviateNames(names) {
  const candidatesByName = names.map(listAbbreviations);
  const counts = new Map();
  for (const candidate of candidatesByName.flatMap(candidates => [...new Set(candidates)])) {
    counts.set(candidate, (counts.get(candidate) ?? 0) + 1);
  }
  return candidatesByName.map((candidates, index) =>
    candidates.find(candidate => candidate && counts.get(candidate) === 1) ?? names[index]);
}

/** List the last path segment of `name` alone, then qualified by one earlier segment, then by two. */
function listAbbreviations(name) {
  const segments = name.startsWith("/") ? name.split("/") : [name];
  const lastSegment = segments.pop();
  const qualifiers = segments.filter(Boolean).reverse().map(segment => segment.replace(/\.$/, ""));
  const qualifierPairs = qualifiers.flatMap(
    (inner, index) => qualifiers.slice(index + 1).map(outer => `${outer}, ${inner}`));
  return [lastSegment, ...[...qualifiers, ...qualifierPairs].map(qualifier => `${qualifier}: ${lastSegment}`)];
}

/** Build the URL fragment of a view, such as "#/entity?name=Lyon". */
export function buildRoute(view, parameters = {}) {
  return `#/${view}?${encodeQuery(parameters)}`.replace(/\?$/, "");
}

export const pickTriple = ({head, relation, tail}) => ({head, relation, tail});
export const getTripleKey = ({head, relation, tail}) => JSON.stringify([head, relation, tail]);
export const getRelationName = relation => relationStyles.get(relation)?.name ?? relation;
export const getRelationStyle = relation => ({"--hue": relationStyles.get(relation)?.hue ?? 0});
export const stripNamespace = iri => iri.replace(/^\w+:\/\/.*[/#](?=.)/, "");

export function renderRelationTag(relation) {
  return h("bdi.relation", {title: relation, style: getRelationStyle(relation)}, getRelationName(relation));
}

/** Render a link to the view of `entity`. `classes` is a selector suffix, such as ".chip". */
export function renderEntityLink(entity, name, classes = "") {
  const title = name === entity ? name : `${name}\n${entity}`;
  return h(`a.entity${classes}`, {href: buildRoute("entity", {name: entity}), title}, h("bdi", name));
}

/** Render `triple` on one line. Its head is omitted if it equals `implicitHead`. */
export function renderTripleLine(triple, implicitHead = null) {
  const renderName = slot => h("bdi.name", {title: triple[slot]}, triple[`${slot}_name`]);
  return h("span.line", triple.head !== implicitHead && renderName("head"), " ",
    renderRelationTag(triple.relation), " ", renderName("tail"));
}

/** Render `probability` as a bar and a percentage. */
export function renderProbability(probability) {
  const bar = h("i", {style: {"--fraction": probability ?? 0}});
  return h("span.probability", {title: "The chance that it is true"}, bar, h("span", formatPercent(probability)));
}
