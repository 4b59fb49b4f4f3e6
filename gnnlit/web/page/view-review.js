// The view in which a reviewer accepts or rejects proposed links or suspect triples.

import {pollJob} from "./api.js";
import {ACCEPTED, REJECTED, addDecisionListener, createDecisionShortcuts, getLabel} from "./decisions.js";
import {bindShortcuts, h, renderAsync, renderCard, renderEmptyState, renderError, setChildren} from "./dom.js";
import {fetchExplanation, renderReasons, renderTripleSummary} from "./explanation.js";
import {formatNumber} from "./format.js";
import {
  MIN_LINK_PROBABILITY, buildRoute, getRelationName, getTripleKey, renderProbability, renderTripleLine, run,
} from "./graph.js";

// Each key is the API path that returns the list.
const LISTS = new Map([
  ["links", {
    title: "Proposed links",
    progressLabel: "Looking for missing links",
    emptyTitle: "No link is proposed",
    parameters: {min_probability: MIN_LINK_PROBABILITY},
  }],
  ["audit", {
    title: "Suspect facts",
    progressLabel: "Checking every stored fact",
    emptyTitle: "No fact is suspect",
    parameters: {top: 200},
  }],
]);
const DECISION_STATES = new Map([[ACCEPTED, "accepted"], [REJECTED, "rejected"], [null, ""]]);

/** Render one of `LISTS`, optionally for one `relation`. `at` is the key of the triple to select first. */
export function renderReviewView({list, relation, at: initialKey}, signal) {
  if (!LISTS.has(list)) list = "links";
  const {progressLabel, emptyTitle, parameters} = LISTS.get(list);
  const container = h("div");
  const saveSelectionInUrl = triple => history.replaceState(
    null, "", buildRoute("review", {list, relation, at: getTripleKey(triple)}));
  pollJob(list, {relation, ...parameters}, signal, container, progressLabel).then(
    triples => setChildren(container, triples.length
      ? renderMasterDetail(triples, list === "audit", initialKey, saveSelectionInUrl, signal)
      : renderCard(emptyTitle, renderEmptyState(relation ? "Try another relation." : "There is nothing to review."))),
    error => {
      if (!signal.aborted) setChildren(container, renderError(error));
    },
  );
  if (list === "links" && !relation) container.firstChild.append(h("p.muted", "One relation alone is quicker."));
  return [h(".toolbar", renderTabs(list, relation), renderRelationFilter(list, relation)), container];
}

function renderTabs(activeList, relation) {
  return h("nav.tabs", [...LISTS].map(([list, {title}]) => h(
    "a", {href: buildRoute("review", {list, relation}), "aria-current": list === activeList}, title)));
}

/** Render the drop-down that restricts `list` to one relation. */
function renderRelationFilter(list, selectedRelation = "") {
  const options = run.relations.map(({relation}) => h("option", {value: relation}, getRelationName(relation)));
  const select = h("select", {
    "aria-label": "Relation",
    onchange: () => location.hash = buildRoute("review", {list, relation: select.value}),
  }, h("option", {value: ""}, "All relations"), options.sort((a, b) => a.text.localeCompare(b.text)));
  select.value = selectedRelation;
  return select;
}

/** Render the queue of `triples` beside the selected one's explanation. A decision selects the next undecided one. */
function renderMasterDetail(triples, isStored, initialKey, onSelect, signal) {
  const rows = triples.map((triple, index) => h("button.row", {onclick: () => selectRow(index)},
    h("span.status-icon"), renderTripleLine(triple), renderProbability(triple.probability)));
  const queue = h(".rows.queue", rows);
  const counter = h("h2");
  const detailPane = h(".stack.detail-pane");
  let selectedIndex = 0;
  let detailController = new AbortController();

  const findIndexByKey = key => triples.findIndex(triple => getTripleKey(triple) === key);
  const findUndecidedAfter = start => triples.findIndex((triple, index) => index > start && getLabel(triple) === null);

  /** Highlight row `index` and load its explanation. An index out of range is ignored. */
  function selectRow(index) {
    const triple = triples[index];
    if (!triple) return;
    rows[selectedIndex].removeAttribute("aria-current");
    selectedIndex = index;
    rows[selectedIndex].setAttribute("aria-current", true);
    detailController.abort();
    detailController = new AbortController();
    const detailSignal = AbortSignal.any([signal, detailController.signal]);
    setChildren(detailPane,
      h("section.card", renderTripleSummary(triple, isStored, detailSignal), renderAlternativeTail(triple)),
      renderCard("Why", renderAsync(fetchExplanation(triple, detailSignal).then(renderReasons))));
    onSelect(triple);
    requestAnimationFrame(() => {
      queue.scrollTop = rows[index].offsetTop - queue.clientHeight / 3;
      if (detailPane.getBoundingClientRect().top < 0) scrollTo(0, 0);
    });
  }

  /** Update each row's status icon, and the count of decided triples. */
  function updateDecisionStates() {
    const labels = triples.map(getLabel);
    labels.forEach((label, index) => {
      rows[index].dataset.decision = DECISION_STATES.get(label);
    });
    const decidedCount = labels.filter(label => label !== null).length;
    setChildren(counter, `${formatNumber(decidedCount)} of ${formatNumber(triples.length)} decided`);
  }

  addDecisionListener((triple, isUndo) => {
    updateDecisionStates();
    if (isUndo) selectRow(findIndexByKey(getTripleKey(triple)));
    else if (getLabel(triples[selectedIndex]) !== null) selectRow(findUndecidedAfter(selectedIndex));
  }, signal);
  const selectNext = () => selectRow(selectedIndex + 1);
  const selectPrevious = () => selectRow(selectedIndex - 1);
  bindShortcuts({
    j: selectNext,
    arrowdown: selectNext,
    k: selectPrevious,
    arrowup: selectPrevious,
    ...createDecisionShortcuts(() => triples[selectedIndex]),
  }, signal);
  updateDecisionStates();
  selectRow([findIndexByKey(initialKey), findUndecidedAfter(-1), 0].find(index => index >= 0));
  const shortcutHints = h("p.shortcuts", h("kbd", "J"), " next ", h("kbd", "K"), " previous ", h("kbd", "U"), " undo");
  return h(".master-detail", h("section.card.master-pane", counter, queue, shortcutHints), detailPane);
}

/** Render a link to the most probable other tail of a suspect triple, or return null if it has none. */
function renderAlternativeTail({head, relation, instead: tail, instead_name: tailName}) {
  if (!tail) return null;
  const href = buildRoute("fact", {head, relation, tail});
  return h("p.alternative", "If it is wrong, the likeliest answer is ", h("a", {href}, h("bdi", tailName)));
}
