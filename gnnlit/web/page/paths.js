// Joining the triples that a reason cites into paths, and rendering them.
// A path is an array of steps {tripleIndex, from, to, relation, isForward}.

import {h} from "./dom.js";
import {getRelationStyle, renderEntityLink, renderRelationTag} from "./graph.js";

const MAX_PATH_LENGTH = 5;

/** Cover `triples` with paths: first those from `head` to `tail`, shortest first, then the leftover triples. */
export function buildPaths(triples, head, tail) {
  const forwardSteps = triples.map(
    ([from, relation, to], tripleIndex) => ({tripleIndex, from, to, relation, isForward: true}));
  const backwardSteps = forwardSteps.map(step => ({...step, from: step.to, to: step.from, isForward: false}));
  const steps = [...forwardSteps, ...backwardSteps];

  const pathsByKey = new Map();
  const coveredIndices = new Set();
  const isUncovered = step => !coveredIndices.has(step.tripleIndex);
  const addPath = path => {
    // A triple that is stored in both directions would give the same path twice.
    const key = JSON.stringify(path.map(step => [step.from, step.relation, step.to]));
    if (!pathsByKey.has(key)) pathsByKey.set(key, path);
    path.forEach(step => coveredIndices.add(step.tripleIndex));
  };

  const completePaths = steps.filter(step => step.from === head).flatMap(step => extendPath([step], steps, tail));
  for (const path of completePaths.sort((a, b) => a.length - b.length)) {
    if (path.some(isUncovered)) addPath(path);
  }
  for (const firstStep of forwardSteps) {
    if (!isUncovered(firstStep)) continue;
    // A chain such as "a peer's country, and the peer's time zone" may continue from either endpoint.
    const successors = steps.filter(step => isUncovered(step) && step.tripleIndex === firstStep.tripleIndex + 1);
    const twoStepPaths = [firstStep, backwardSteps[firstStep.tripleIndex]].flatMap(
      step => findNextSteps([step], successors).map(next => [step, next]));
    addPath(twoStepPaths.find(([step, next]) => step.relation !== next.relation) ?? [firstStep]);
  }
  return [...pathsByKey.values()];
}

/** Return the `steps` that continue `path` without returning to one of its earlier entities. */
function findNextSteps(path, steps) {
  return steps.filter(step => step.from === path.at(-1).to && path.every(earlier => earlier.from !== step.to));
}

/** Return every extension of `path` by `steps` that reaches `target`, by depth-first search. */
function extendPath(path, steps, target) {
  if (path.at(-1).to === target) return [path];
  if (path.length >= MAX_PATH_LENGTH) return [];
  return findNextSteps(path, steps).flatMap(step => extendPath([...path, step], steps, target));
}

/** Render `path` as entities joined by arrows. `names` maps identifiers to names; `endpoints` are highlighted. */
export function renderPath(path, names, endpoints) {
  const renderNode = entity => renderEntityLink(
    entity, names[entity], endpoints.includes(entity) ? ".node.endpoint" : ".node");
  return h(".path", renderNode(path[0].from), path.map(({to, relation, isForward}) => h(".step",
    h(isForward ? ".edge.forward" : ".edge.backward", {style: getRelationStyle(relation)}, renderRelationTag(relation)),
    renderNode(to),
  )));
}
