// Calls to the server. The token stays in this tab, and travels only in a header.

import { failure, fill, loading, pause } from "./dom.js";

const TOKEN = "mediastorm token";
const POLL_SECONDS = 1.5;

export function useToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** Throws an Error with the server's reason and `status`. A `body` is posted. */
export async function request(path, query = {}, body = undefined, retries = 2) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const options = { method: body === undefined ? "GET" : "POST", headers, body };
  const reply = await fetch(`v1/${path}?${new URLSearchParams(given)}`, options).catch(() => {
    throw new Error("The server does not answer. Check that mediastorm serve is running.");
  });
  if (reply.ok) return reply;
  if (reply.status === 429 && retries) return pause(1).then(() => request(path, query, body, retries - 1));
  const { reason } = await reply.json().catch(() => ({ reason: `The server answered ${reply.status}.` }));
  throw Object.assign(new Error(reason), { status: reply.status });
}

export async function ask(path, query, body) {
  return (await request(path, query, body)).json();
}

export function pathOf(collection, rest) {
  return `collections/${encodeURIComponent(collection.name)}${rest}`;
}

/** Draw each new status in `place`, for as long as that is on the page. */
export async function watch(place, draw) {
  fill(place, loading("Asking the server"));
  let latest = null;
  do {
    try {
      const status = await ask("status");
      if (status.time !== latest) fill(place, await draw(status));
      latest = status.time;
    } catch (error) {
      // Drawn once, so that a screen reader does not say it over and over.
      if (latest !== error.message) fill(place, failure(error));
      latest = error.message;
    }
    do await pause(POLL_SECONDS);
    while (document.hidden && place.isConnected);
  } while (place.isConnected);
}

export function holdsPhotos({ features }) {
  return Boolean(features) && features.name !== "sentence-transformers";
}
