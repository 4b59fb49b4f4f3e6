// DOM construction helpers. A string always becomes a text node, so no name is parsed as markup.

const TOAST_TIMEOUT_MS = 6000;

/**
 * Create an HTML element, as in h("a.chip", {href}, ...children). This is the hyperscript convention.
 *
 * The tag defaults to "div". The attributes object is optional; its `on...` keys are event listeners.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach(entry => element.style.setProperty(...entry));
    else if (value != null) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

/** Replace the children of `element`, and return it. Arrays are flattened, and falsy children skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function createSvgElement(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(entry => element.setAttribute(...entry));
  return element;
}

export const renderCard = (title, ...children) => h("section.card", h("h2", title), ...children);
export const renderEmptyState = text => h("p.empty-state", text);
export const renderError = error => h("p.error", {role: "alert"}, error.message);

/** Render a loading placeholder, which the result of `contentPromise`, or its error, replaces. */
export function renderAsync(contentPromise) {
  const container = h("div", h(".loading", {role: "progressbar", "aria-label": "Loading"}));
  contentPromise.then(
    children => setChildren(container, children),
    error => {
      if (error.name !== "AbortError") setChildren(container, renderError(error));
    },
  );
  return container;
}

/**
 * Render the first `visibleCount` items, and a button that reveals the others.
 *
 * `formatLabel` maps the number of remaining items to the button's text.
 */
export function renderExpandableList(items, visibleCount, renderItem, formatLabel) {
  const button = h("button.text-button", {
    onclick: () => button.replaceWith(...items.slice(visibleCount).map(renderItem)),
  }, formatLabel(items.length - visibleCount));
  return [items.slice(0, visibleCount).map(renderItem), items.length > visibleCount && button];
}

let toastTimer;

/** Show a notification that disappears after `TOAST_TIMEOUT_MS`. */
export function showToast(...children) {
  const element = setChildren(document.querySelector("#toast"), children);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setChildren(element), TOAST_TIMEOUT_MS);
}

/** Call `handlers[key]` on key presses without a modifier and outside a form field, until `signal` aborts. */
export function bindShortcuts(handlers, signal) {
  document.addEventListener("keydown", event => {
    const handler = handlers[event.key.toLowerCase()];
    const isTyping = event.target.matches("input, select");
    if (!handler || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    handler(event);
  }, {signal});
}
