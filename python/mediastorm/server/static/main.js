// The frame: which view and which collection the address names.

import { ask } from "./api.js";
import { browseView } from "./browse.js";
import { forgetThumbnails } from "./cards.js";
import { element, empty, fill, link, pause, show } from "./dom.js";
import { duplicatesView } from "./duplicates.js";
import { jobsView } from "./jobs.js";
import { refusedView } from "./refused.js";
import { searchView } from "./search.js";
import { stormView } from "./storm.js";
import { command } from "./wording.js";

const VIEWS = new Map([
  ["search", searchView],
  ["browse", browseView],
  ["duplicates", duplicatesView],
  ["storm", stormView],
  ["jobs", jobsView],
  ["refused", refusedView],
]);
const [main, nav, chooser] = ["main", "nav", "#collection"].map((selector) => document.querySelector(selector));
let visit = new AbortController();

function address() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return [VIEWS.has(view) ? view : "search", new URLSearchParams(query)];
}

function titled(view) {
  return view[0].toUpperCase() + view.slice(1);
}

function route() {
  visit.abort();
  visit = new AbortController();
  forgetThumbnails();
  const [[view, parameters], { signal }] = [address(), visit];
  document.title = `${titled(view)} · mediastorm`;
  for (const [place, name] of [...VIEWS.keys()].entries()) {
    nav.children[place].href = link(name, { collection: parameters.get("collection") });
    nav.children[place].ariaCurrent = name === view ? "page" : null;
  }
  const typingIn = main.contains(document.activeElement) && document.activeElement.name;
  if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
  for (const box of document.querySelectorAll("dialog")) box.close();
  const place = history.state?.scroll ?? 0;
  scrollTo(0, 0);
  show(main, "Loading", () => open(view, parameters, signal)).then(() => {
    if (signal.aborted) return;
    if (typingIn) main.querySelector(`[name="${typingIn}"]`)?.focus({ preventScroll: true });
    returnTo(place, signal);
  });
}

/** Scroll to where the reader was, once the view is that long, and from then on note where the reader is. */
async function returnTo(place, signal) {
  while (place && main.querySelector(".loading") && !signal.aborted) await pause(0.03);
  if (signal.aborted) return;
  if (place) scrollTo(0, place);
  const address = () => location.hash.replace(/&pages=\d+/, "");
  const own = address();
  const note = () => address() === own && history.replaceState({ scroll: scrollY }, "");
  for (const name of ["scrollend", "click", "pagehide"]) addEventListener(name, note, { signal, capture: true });
}

async function open(view, parameters, signal) {
  const listed = ask("collections").then(({ collections, home }) => {
    const name = parameters.get("collection") ?? (collections.find((one) => one.features) ?? collections[0])?.name;
    if (!signal.aborted) {
      fill(chooser, collections.map((one) => element("option", {}, one.name))).hidden = !collections.length;
      chooser.value = name;
    }
    return { collections, name, home };
  });
  if (view === "jobs") {
    // The state of the jobs matters most when the store is down or hangs.
    const known = await Promise.race([listed, pause(1)]).catch(() => null);
    return signal.aborted ? null : jobsView(known?.home);
  }
  const { collections, name, home } = await listed;
  if (signal.aborted) return null;
  if (!name) return empty("No collections yet", "Index a folder of photos, and reload:", command(home, "add photos FOLDER"));
  // An alias is not listed, and a name that is gone gets the server's reason.
  const collection = collections.find((one) => one.name === name) ?? (await ask(`collections/${encodeURIComponent(name)}`));
  chooser.value = collection.name;
  return VIEWS.get(view)({ ...collection, home }, parameters, signal);
}

history.scrollRestoration = "manual";
fill(nav, [...VIEWS.keys()].map((view) => element("a", {}, titled(view))));
chooser.addEventListener("change", () => (location.hash = link(address()[0], { collection: chooser.value })));
addEventListener("hashchange", route);
route();
