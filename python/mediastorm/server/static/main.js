// The frame: which view and which collection the address names, and the token if the server wants one.

import { ask, hasToken, useToken } from "./api.js";
import { browseView, duplicatesView, refusedView } from "./browse.js";
import { forgetThumbnails } from "./cards.js";
import { element, empty, field, fill, form, link, pause, show } from "./dom.js";
import { jobsView } from "./jobs.js";
import { searchView } from "./search.js";
import { stormView } from "./storm.js";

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
  if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
  scrollTo(0, 0);
  show(main, "Loading", () =>
    open(view, parameters, signal).catch((error) => {
      if (error.status !== 401) throw error;
      return tokenForm();
    }),
  );
}

async function open(view, parameters, signal) {
  const listed = ask("collections").then(({ collections }) => {
    const name = parameters.get("collection") ?? (collections.find((one) => one.features) ?? collections[0])?.name;
    if (!signal.aborted) {
      fill(chooser, collections.map((one) => element("option", {}, one.name))).hidden = !collections.length;
      chooser.value = name;
    }
    return { collections, name };
  });
  if (view === "jobs") {
    // The state of the jobs matters most when the store is down or hangs.
    await Promise.race([listed, pause(1)]).catch((error) => {
      if (error.status !== 503) throw error;
    });
    return signal.aborted ? null : jobsView();
  }
  const { collections, name } = await listed;
  if (signal.aborted) return null;
  if (!name) return empty("No collections yet", "Index a folder of photos, and reload:", "mediastorm add photos FOLDER");
  // An alias is not listed, and a name that is gone gets the server's reason.
  const collection = collections.find((one) => one.name === name) ?? (await ask(`collections/${encodeURIComponent(name)}`));
  chooser.value = collection.name;
  return VIEWS.get(view)(collection, parameters, signal);
}

function tokenForm() {
  const enter = ({ token }) => {
    useToken(token.trim());
    route();
  };
  return element(
    "section.panel.token",
    {},
    element("h1", {}, "This server needs a token"),
    hasToken()
      ? element("p.verdict.warning", { role: "alert" }, "That is not one of its tokens.")
      : element("p", {}, "The read-only one is enough. It is kept until this tab is closed."),
    form(
      enter,
      field("Token", "token", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" }),
      element("button.primary", {}, "Open"),
    ),
  );
}

fill(nav, [...VIEWS.keys()].map((view) => element("a", {}, titled(view))));
chooser.addEventListener("change", () => (location.hash = link(address()[0], { collection: chooser.value })));
addEventListener("hashchange", route);
route();
