// Calls to the server. The token stays in this tab, and travels only in a header.

import { dialog } from "./dialog.js";
import { element, field, pause } from "./dom.js";
import { parse, stringify } from "./json.js";
import { inOurWords } from "./wording.js";

const TOKEN = "mediastorm token";
let asking = null;

/** Throws an Error with the reason and the `status`, which is 0 if there was no answer. A `body` is posted. */
export async function request(path, query = {}, body = undefined, retries = 2) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const token = sessionStorage.getItem(TOKEN);
  const options = { method: body === undefined ? "GET" : "POST", headers: token ? { Authorization: `Bearer ${token}` } : {}, body };
  const reply = await fetch(`v1/${path}?${new URLSearchParams(given)}`, options).catch(() => {
    throw Object.assign(new Error("The server does not answer. Check that mediastorm serve is running."), { status: 0 });
  });
  if (reply.ok) return reply;
  const { status } = reply;
  if (status === 429 && retries) return pause(1).then(() => request(path, query, body, retries - 1));
  const { reason } = await reply.json().catch(() => ({ reason: `the server answered ${status}` }));
  if (status === 401 || (status === 403 && reason.includes("read-only"))) {
    if (token !== sessionStorage.getItem(TOKEN) || (await (asking ??= askForToken(status, token)))) {
      return request(path, query, body, retries);
    }
    throw Object.assign(new Error("That needs a token."), { status });
  }
  throw Object.assign(new Error(inOurWords(status, reason)), { status });
}

export async function ask(path, query, body) {
  return parse((await (await request(path, query, body)).text()) || "null");
}

export function post(collection, rest, value) {
  return ask(pathOf(collection, rest), {}, stringify(value));
}

export function pathOf(collection, rest) {
  return `collections/${encodeURIComponent(collection.name)}${rest}`;
}

export function holdsPhotos({ features }) {
  return Boolean(features) && features.name !== "sentence-transformers";
}

/** Whether one was given. All the calls that need it wait for the one question. */
function askForToken(status, tried) {
  const why =
    status === 403
      ? element("p", {}, "Your token may only read. A change needs the full one.")
      : tried
        ? element("p.verdict.warning", { role: "alert" }, "That is not one of its tokens.")
        : element("p", {}, "The read-only one is enough to look. It is kept until this tab is closed.");
  const input = field("Token", "token", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const keep = ({ token }) => sessionStorage.setItem(TOKEN, token.trim());
  return dialog("This server needs a token", [why, input], "Open", keep).finally(() => (asking = null));
}
