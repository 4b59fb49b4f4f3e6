// A reviewer's decisions to accept or reject triples. One is shown only after the server has stored it.

import {getJson, postJson} from "./api.js";
import {h, renderError, setChildren, showToast} from "./dom.js";
import {formatNumber} from "./format.js";
import {getTripleKey, pickTriple, renderTripleLine} from "./graph.js";

export const ACCEPTED = 1;
export const REJECTED = 0;
const TOAST_TITLES = new Map([[ACCEPTED, "Accepted"], [REJECTED, "Rejected"], [null, "Taken back"]]);

export const decisionsByKey = new Map();
const undoStack = [];
const decisionEvents = new EventTarget();
let isSaving = false;

/** Replace the cached decisions with the server's. */
export async function loadDecisions() {
  const rows = await getJson("decisions");
  decisionsByKey.clear();
  rows.forEach(row => decisionsByKey.set(getTripleKey(row), row));
  updateDecisionCount();
}

/** Return `ACCEPTED`, `REJECTED`, or null if `triple` is undecided. */
export const getLabel = triple => decisionsByKey.get(getTripleKey(triple))?.label ?? null;

/** Call `listener(triple, isUndo)` after each saved decision, until `signal` aborts. */
export function addDecisionListener(listener, signal) {
  decisionEvents.addEventListener("change", event => listener(...event.detail), {signal});
}

/** Save `label` for `triple`, push the previous label on the undo stack, and confirm with a toast. */
export async function submitDecision(triple, label) {
  const previousLabel = getLabel(triple);
  if (!await saveLabel(triple, label, false)) return;
  undoStack.push({triple, previousLabel});
  showToast(h("b", TOAST_TITLES.get(label)), renderTripleLine(triple),
    h("button", {onclick: undoDecision}, "Undo", h("kbd", "U")));
}

/** Restore the label that the latest decision replaced. */
export async function undoDecision() {
  if (!undoStack.length) return showToast("There is nothing to undo.");
  const {triple, previousLabel} = undoStack.at(-1);
  if (!await saveLabel(triple, previousLabel, true)) return;
  undoStack.pop();
  showToast(h("b", "Undone"), renderTripleLine(triple));
}

/** Create the keyboard handlers that accept or reject `getCurrentTriple()`. */
export function createDecisionShortcuts(getCurrentTriple) {
  const createHandler = label => event => {
    // Auto-repeat is ignored, or a held key would decide a whole list.
    if (!event.repeat && getCurrentTriple()) submitDecision(getCurrentTriple(), label);
  };
  return {a: createHandler(ACCEPTED), r: createHandler(REJECTED)};
}

/** Render the Accept and Reject toggle buttons. Pressing the active one clears the decision. */
export function renderDecisionButtons(triple, signal) {
  const renderButton = (label, caption, icon) => {
    const onclick = () => submitDecision(triple, getLabel(triple) === label ? null : label);
    const button = h(`button.${caption.toLowerCase()}`, {onclick, "aria-label": caption, title: caption},
      icon, h("span.caption", caption), h("kbd", caption[0]));
    const updatePressedState = () => button.setAttribute("aria-pressed", getLabel(triple) === label);
    addDecisionListener(updatePressedState, signal);
    updatePressedState();
    return button;
  };
  return h(".decision-buttons", renderButton(ACCEPTED, "Accept", "✓"), renderButton(REJECTED, "Reject", "✕"));
}

/** Post `label` and notify the listeners. Return false if the request fails or another is in flight. */
async function saveLabel(triple, label, isUndo) {
  if (isSaving) return false;
  isSaving = true;
  try {
    await postJson("decisions", {decisions: [{...pickTriple(triple), label}]});
  } catch (error) {
    showToast(h("b", "Not saved"), renderError(error));
    return false;
  } finally {
    isSaving = false;
  }
  decisionsByKey.delete(getTripleKey(triple));  // so that insertion order stays chronological
  if (label !== null) decisionsByKey.set(getTripleKey(triple), {...triple, label});
  updateDecisionCount();
  decisionEvents.dispatchEvent(new CustomEvent("change", {detail: [triple, isUndo]}));
  return true;
}

function updateDecisionCount() {
  const count = decisionsByKey.size;
  setChildren(document.querySelector("#decision-count"), count > 0 && formatNumber(count));
}
