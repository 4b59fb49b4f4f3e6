// The entry point: the hash router, and the search field that all views share.

import {saveToken} from "./api.js";
import {loadDecisions, undoDecision} from "./decisions.js";
import {bindShortcuts, h, renderCard, renderEmptyState, renderError, setChildren} from "./dom.js";
import {buildRoute, loadRun, run} from "./graph.js";
import {renderDecisionsView} from "./view-decisions.js";
import {renderEntityView} from "./view-entity.js";
import {renderHomeView, renderSearchView} from "./view-home.js";
import {renderReviewView} from "./view-review.js";
import {renderTripleView} from "./view-triple.js";

const VIEWS = new Map([
  ["", renderHomeView],
  ["search", renderSearchView],
  ["entity", renderEntityView],
  ["fact", renderTripleView],
  ["review", renderReviewView],
  ["decisions", renderDecisionsView],
]);
const main = document.querySelector("main");
const searchField = document.querySelector("#search");
let viewController = new AbortController();
let pendingSearch;

/** Split the URL fragment into the view's name and its parameters. */
function parseRoute() {
  const [viewName, ...query] = location.hash.slice(2).split("?");
  return {viewName, parameters: Object.fromEntries(new URLSearchParams(query.join("?")))};
}

const renderNotFoundView = () => renderCard("No such page", renderEmptyState("Check the address."));

/** Abort the previous view's requests and listeners, and show the view that the URL fragment names. */
async function showCurrentRoute() {
  viewController.abort();
  viewController = new AbortController();
  const {signal} = viewController;
  const {viewName, parameters} = parseRoute();
  if (viewName !== "search" || document.activeElement !== searchField) searchField.value = parameters.text ?? "";
  if (viewName !== "search") searchField.blur();
  for (const link of document.querySelectorAll("header nav a")) {
    link.setAttribute("aria-current", link.hash === `#/${viewName}`);
  }
  main.setAttribute("aria-busy", true);
  const renderView = VIEWS.get(viewName) ?? renderNotFoundView;
  const content = await Promise.resolve(renderView(parameters, signal)).catch(renderError);
  if (signal.aborted) return;
  setChildren(main, content).removeAttribute("aria-busy");
  const heading = main.querySelector("h1")?.textContent ?? viewName;
  document.title = [...new Set([heading, run.name, "gnnlit"])].join(" · ");
  scrollTo(0, 0);
}

/** Search while the user types, and let Enter and the arrow keys navigate the results. */
function bindSearchField() {
  searchField.addEventListener("input", () => {
    // A search adds one history entry, however many keystrokes it takes.
    const method = parseRoute().viewName === "search" ? "replaceState" : "pushState";
    history[method](null, "", buildRoute("search", {text: searchField.value}));
    pendingSearch = showCurrentRoute();
  });
  searchField.addEventListener("keydown", async event => {
    if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    await pendingSearch;
    const firstResult = main.querySelector(".results a");
    if (event.key === "Enter") firstResult?.click();
    else firstResult?.focus();
  });
  main.addEventListener("keydown", event => {
    if (!event.target.matches(".results a") || !["ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    const {nextElementSibling: next, previousElementSibling: previous} = event.target;
    (event.key === "ArrowDown" ? next : previous ?? searchField)?.focus();
  });
}

/** Render the form that saves the server's bearer token and reloads the page. */
function renderTokenForm() {
  const input = h("input", {type: "password", "aria-label": "Token", required: "", pattern: "[!-~]+"});
  const onsubmit = event => {
    event.preventDefault();
    saveToken(input.value);
    location.reload();
  };
  return renderCard("This server needs its token",
    h("p.muted", "Whoever started it has the token. This browser will remember it."),
    h("form.toolbar", {onsubmit}, input, h("button", "Open")));
}

try {
  await Promise.all([loadRun(), loadDecisions()]);
  setChildren(document.querySelector("#run-name"), run.name);
  addEventListener("hashchange", showCurrentRoute);
  bindShortcuts({"/": () => searchField.focus(), u: undoDecision});
  bindSearchField();
  await showCurrentRoute();
} catch (error) {
  setChildren(main, error.status === 401 ? renderTokenForm() : renderError(error));
}
