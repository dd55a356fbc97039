// Look through a collection: its records, its duplicate groups, and what it refused.

import { ask, holdsPhotos, pathOf } from "./api.js";
import { card } from "./cards.js";
import { counted, element, empty, field, form, heading, link, paged, percent, row, show, table } from "./dom.js";

const GROUPS_A_PAGE = 20;
const CARDS_A_GROUP = 24;

export function browseView(collection, parameters) {
  const where = parameters.get("where") ?? "";
  const [place, count] = [element("section"), element("span")];
  const fetchPage = async (after) => {
    const { records, next } = await ask(pathOf(collection, "/records"), { limit: 60, after, where: where.trim() });
    return [records.map((record) => card(collection, record)), next];
  };
  show(place, "Loading records", async () => {
    count.textContent = `${counted((await ask(pathOf(collection, ""))).count, holdsPhotos(collection) ? "photo" : "record")}. `;
    const nothing = where.trim()
      ? empty("No matches", "No record passes the filter.")
      : empty("This collection is empty", "Add files or a folder:", `mediastorm add ${collection.name} PATH`);
    return paged(element("ul.cards"), fetchPage, nothing);
  });
  const filter = form(
    (fields) => (location.hash = link("browse", { collection: collection.name, ...fields })),
    field("Only where", "where", { value: where, placeholder: "site = 'a' AND year >= 2020" }),
    element("button", {}, "Filter"),
  );
  return [heading("Browse", [count, "The latest come first."], filter), place];
}

export function duplicatesView(collection, _, signal) {
  const place = element("section");
  if (collection.thumbnails) {
    show(place, "Comparing photos", (waiting) => groups(collection, waiting, signal));
  } else {
    place.append(empty("No photos to compare", "Duplicates are found in collections of photos that keep thumbnails."));
  }
  return [heading("Duplicates", "Groups of photos that are copies of one another. Nothing is deleted."), place];
}

async function groups(collection, waiting, signal) {
  let found;
  while (!(found = await ask(pathOf(collection, "/duplicates/groups"))).groups) {
    if (signal.aborted) return null;
    waiting.lastChild.textContent = `Comparing photos: ${percent(found.done)}`;
  }
  const fetchPage = (after) => {
    const [start, end] = [after ?? 0, (after ?? 0) + GROUPS_A_PAGE];
    return [found.groups.slice(start, end).map((ids) => group(collection, ids)), end < found.groups.length && end];
  };
  const summary = [
    element("b", {}, counted(found.groups.length, "group")),
    ` among ${counted(found.photos, "photo")}.`,
    found.blank > 0 && ` ${counted(found.blank, "is", "are")} blank.`,
    found.error > 0 && ` ${counted(found.error, "photo")} could not be checked.`,
  ];
  const nothing = empty("No duplicates", "No photo that was checked is a copy of another.");
  return [element("p.verdict", {}, summary), await paged(element("div.groups"), fetchPage, nothing)];
}

function group(collection, ids) {
  const rest = ids.length > CARDS_A_GROUP && `, of which the first ${CARDS_A_GROUP}`;
  const cards = ids.slice(0, CARDS_A_GROUP).map((id) => card(collection, { id }));
  const title = element("h2", {}, counted(ids.length, "photo"), rest);
  return element("section.panel", {}, title, element("ul.cards", {}, cards));
}

export function refusedView(collection) {
  const place = element("section");
  const fetchPage = async (after) => {
    const { refusals, next } = await ask(pathOf(collection, "/refusals"), { after });
    return [refusals.map(refusalRow), next];
  };
  show(place, "Loading refusals", () => {
    const body = element("tbody");
    const nothing = empty("Nothing was refused", "A record or a photo that cannot be indexed is listed here.");
    return paged(body, fetchPage, nothing, element("div.panel", {}, refusalTable(body)));
  });
  return [heading("Refused", `What ${collection.name} could not take, and why.`), place];
}

export function refusalTable(body) {
  return element("div.refusals", {}, table(["Id", "Reason", "Source"], body));
}

export function refusalRow({ id, reason, source }) {
  return row(element("bdi.id", {}, String(id ?? "–")), reason, element("span.note", {}, source));
}
