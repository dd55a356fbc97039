// A part of the page that follows the server's status.

import { ask } from "./api.js";
import { element, failure, fill, loading, pause } from "./dom.js";

const POLL_SECONDS = 1.5;

/** Draw each new status in `place`, for as long as that is on the page. */
export async function watch(place, draw) {
  fill(place, loading("Asking the server"));
  do {
    let drawn;
    try {
      drawn = await draw(await ask("status"));
    } catch (error) {
      if (error.status === 401) return fill(place, failure(error, () => watch(place, draw)));
      drawn = failure(error);
    }
    patch(place, element("div", {}, drawn));
    do await pause(POLL_SECONDS);
    while (document.hidden && place.isConnected);
  } while (place.isConnected);
}

export function warnings({ problems }) {
  return element("div.stack", {}, problems.map((problem) => element("p.verdict.warning", {}, problem)));
}

const keyOf = (node) => `${node.nodeName} ${node.classList?.[0]} ${node.ariaLabel}`;

/** Make the children of `old` like those of `fresh`. What is unchanged stays, with its selection and its focus. */
function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  const unused = [...old.childNodes];
  const take = (test) => unused.splice(unused.findIndex(test) >>> 0, 1)[0];
  const equal = wanted.map((node) => take((one) => one.isEqualNode(node)));
  const kept = wanted.map((node, at) => equal[at] ?? take((one) => keyOf(one) === keyOf(node)));
  for (const node of unused) node.remove();
  for (const [at, node] of wanted.entries()) {
    if (kept[at] && !equal[at]) update(kept[at], node);
    if (old.childNodes[at] !== (kept[at] ?? node)) old.insertBefore(kept[at] ?? node, old.childNodes[at] ?? null);
  }
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the page's policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, fresh);
}
