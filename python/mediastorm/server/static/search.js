// Drop a photo, or name a record, and see its matches.

import { ask, holdsPhotos, pathOf } from "./api.js";
import { card, picture, thumbnail } from "./cards.js";
import { counted, element, empty, field, fill, form, heading, number, paged, show } from "./dom.js";

const HITS = 15;
const CARDS_A_PAGE = 60;

export function searchView(collection, parameters, signal) {
  const results = element("section.results", { "aria-label": "Matches", "aria-live": "polite" });
  const [glyph, invitation] = [element("span.glyph", { "aria-hidden": "true" }, "+"), "or paste one, or choose a file"];
  const preview = element("div.preview", {}, glyph);
  const caption = element("bdi.caption", {}, invitation);
  const [photos, words] = [holdsPhotos(collection), collection.features?.words];
  let photo = null;

  function search() {
    const { id, vector, text, where, radius } = Object.fromEntries(new FormData(fields));
    const options = { ...(radius ? { radius: Number(radius) } : { k: HITS }), ...(where.trim() && { where }) };
    if (text?.trim()) {
      photo = null;
      fill(preview, glyph);
      fill(caption, invitation);
    } else if (id) {
      fill(preview, collection.thumbnails && thumbnail(collection, id));
      fill(caption, id);
    }
    if (id || vector?.trim() || text?.trim() || photo) {
      show(results, "Searching", async () => {
        const query = id ? { id } : text?.trim() ? { text } : photo ? { photo } : { vector: numbersIn(vector) };
        return matches(collection, query, options);
      }).then(reveal);
    }
  }

  // On a phone the matches are below the form.
  function reveal() {
    if (results.getBoundingClientRect().top > innerHeight / 2) results.scrollIntoView();
  }

  function take(file) {
    if (!file) return;
    photo = file;
    clearAllBut(null);
    fill(caption, file.name);
    const frame = element("div.picture");
    fill(preview, frame);
    picture(frame, file).catch(() => fill(frame, "No preview"));
    search();
  }

  const fields = form(
    search,
    words && field(photos ? "Or some words" : "Some words", "text"),
    field(photos ? "Or the id of a photo" : `${words ? "Or the" : "The"} id of a record`, "id", { value: parameters.get("id") }),
    !collection.features && field(`Or a vector of ${collection.dim} numbers`, "vector", { rows: 3 }, "textarea"),
    field("Only where", "where", { placeholder: "site = 'a' AND year >= 2020" }),
    field("All within the distance", "radius", { type: "number", step: "any", placeholder: `else the nearest ${HITS}` }),
    element("button.primary", {}, "Search"),
  );
  // Only one query is searched for, so the one that is typed clears the others.
  const queries = ["id", "vector", "text"].flatMap((name) => fields.elements[name] ?? []);
  const clearAllBut = (kept) => queries.forEach((one) => one === kept || (one.value = ""));
  for (const one of queries) one.addEventListener("input", () => clearAllBut(one));
  const typed = words ? "Give some words or an id." : "Give an id or a vector.";
  const advice = photos ? "Drop a photo anywhere on this page. It is not stored." : typed;
  fill(results, empty("Matches appear here", advice));
  search();
  const zone = photos && dropZone(take, signal, preview, element("b", {}, "Drop a photo"), caption);
  return [
    heading("Search", `The nearest ${photos ? "photos" : "records"} in ${collection.name}.`),
    element("div.split", {}, element("section.panel.query", { "aria-label": "Query" }, zone, fields), results),
  ];
}

function dropZone(take, signal, ...children) {
  const chosen = ({ target }) => {
    take(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  };
  const input = element("input.unseen", { type: "file", "aria-label": "Choose a photo", change: chosen });
  const zone = element("label.drop", {}, input, children);
  const listen = (name, listener) => document.addEventListener(name, listener, { signal });
  for (const name of ["dragover", "dragleave", "drop"]) {
    listen(name, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", name === "dragover");
    });
  }
  listen("drop", (event) => take(event.dataTransfer.files[0]));
  listen("paste", (event) => take(event.clipboardData.files[0]));
  return zone;
}

function numbersIn(text) {
  const words = text.split(/[\s,;[\]]+/).filter(Boolean);
  const wrong = words.find((word) => !Number.isFinite(Number(word)));
  if (wrong) throw new Error(`${wrong} is not a number. Give numbers with commas or spaces between them.`);
  return words.map(Number);
}

async function matches(collection, { photo, ...query }, options) {
  const [{ hits, more }, verdict] = await Promise.all([
    photo
      ? ask(pathOf(collection, "/search/image"), options, photo)
      : ask(pathOf(collection, "/search"), {}, JSON.stringify({ ...query, ...options })),
    collection.thumbnails && !query.text && verdictOn(collection, photo, query.id, options.where),
  ]);
  // A copy that is turned or cropped may be far from the nearest, and is shown all the same.
  const copies = new Map(verdict ? verdict.duplicates.map((copy) => [copy.id, copy]) : []);
  const near = new Map(hits.filter((hit) => hit.id !== query.id).map((hit) => [hit.id, hit]));
  const found = [...new Set([...copies.keys(), ...near.keys()])].map((id) => ({ ...copies.get(id), ...near.get(id) }));
  const cardOf = (hit) => {
    const note = hit.distance === undefined ? `score ${number(hit.score)}` : `distance ${number(hit.distance)}`;
    return card(collection, hit, hit.missing ? `${note}; its file is gone` : note, copies.has(hit.id) && "Copy");
  };
  const fetchPage = (after) => {
    const [start, end] = [after ?? 0, (after ?? 0) + CARDS_A_PAGE];
    return [found.slice(start, end).map(cardOf), end < found.length && end];
  };
  if (!found.length) return empty("No matches", whyNone(options));
  const lines = [verdict && verdictLine(verdict), "radius" in options && radiusLine(near.size, more)];
  return [...lines, await paged(element("ol.cards"), fetchPage)];
}

function whyNone({ where, radius }) {
  if (radius !== undefined) return `No record${where ? " that passes the filter" : ""} is that near.`;
  return where ? "No record passes the filter." : "The collection has nothing to match.";
}

function radiusLine(count, more) {
  const counts = element("b", {}, counted(count, "match", "matches"));
  if (!more) return element("p.verdict", {}, counts, " within the distance.");
  return element("p.verdict.warning", {}, "Only the nearest ", counts, " are listed. More are within the distance.");
}

function verdictOn(collection, photo, id, where) {
  const asked = photo
    ? ask(pathOf(collection, "/duplicates/image"), { where }, photo)
    : ask(pathOf(collection, "/duplicates"), { id, where });
  return asked.catch((error) => ({ status: "error", reason: error.message, duplicates: [] }));
}

function verdictLine({ status, reason, duplicates, more }) {
  if (status === "error") return element("p.verdict.warning", {}, `Copies could not be checked: ${reason}`);
  if (status === "blank") return element("p.verdict.warning", {}, "This image is blank, and no other has its bytes.");
  if (!duplicates.length) return element("p.verdict", {}, element("b", {}, "No copy."), " These look most alike.");
  const count = `${more ? "More than " : ""}${counted(duplicates.length, "copy", "copies")}`;
  return element("p.verdict.found", {}, element("b", {}, count), " of this photo, confirmed by a second look.");
}
