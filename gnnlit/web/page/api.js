// The client of the server's JSON API.

import {h, setChildren} from "./dom.js";
import {formatDuration, formatPercent} from "./format.js";

const TOKEN_STORAGE_KEY = "gnnlit-token";
const POLL_TIMEOUT_SECONDS = 0.4;

export const saveToken = token => localStorage.setItem(TOKEN_STORAGE_KEY, token);

/** Fetch `api/${path}` with the saved bearer token. On failure, throw an Error with the HTTP `status`. */
export async function fetchApi(path, {headers, ...options} = {}) {
  const token = localStorage.getItem(TOKEN_STORAGE_KEY);
  if (token) headers = {...headers, Authorization: `Bearer ${token}`};
  const response = await fetch(`api/${path}`, {headers, ...options}).catch(error => {
    if (error.name === "AbortError") throw error;
    throw new Error("The server does not answer. Is gnnlit serve still running?");
  });
  if (response.ok) return response;
  const {detail} = await response.json().catch(() => ({}));
  const error = new Error(detail ?? `The server failed (${response.status}). Its terminal says why.`);
  throw Object.assign(error, {status: response.status});
}

/** Encode `parameters` as a query string, without those whose value is falsy. */
export function encodeQuery(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
}

export async function getJson(path, parameters = {}, signal = undefined) {
  return (await fetchApi(`${path}?${encodeQuery(parameters)}`, {signal})).json();
}

export function postJson(path, body) {
  const headers = {"Content-Type": "application/json"};
  return fetchApi(path, {method: "POST", headers, body: JSON.stringify(body)});
}

/** Poll a background job until it returns its rows, with a progress bar titled `label` in `container`. */
export async function pollJob(path, parameters, signal, container, label) {
  const progressBar = h("progress", {"aria-label": label});
  const statusLine = h("p.muted", "Starting");
  setChildren(container, h(".progress", h("p", label), progressBar, statusLine));
  for (;;) {
    const response = await getJson(path, {...parameters, wait: POLL_TIMEOUT_SECONDS}, signal);
    if (Array.isArray(response)) return response;
    const {done: fraction, seconds} = response;
    if (fraction > 0 && fraction !== progressBar.value) {
      progressBar.value = fraction;
      const remainingSeconds = seconds * (1 - fraction) / fraction;
      setChildren(statusLine, `${formatPercent(fraction)} done, about ${formatDuration(remainingSeconds)} left`);
    }
  }
}
