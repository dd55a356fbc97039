// Drop a photo, or name a record, and see its matches.

import { ask, pathOf } from "./api.js";
import { card, picture, thumbnail } from "./cards.js";
import { counted, element, empty, field, fill, form, heading, number, show } from "./dom.js";

const HITS = 15;

export function searchView(collection, parameters, signal) {
  const results = element("section.results", { "aria-label": "Matches", "aria-live": "polite" });
  const preview = element("div.preview", {}, element("span.glyph", { "aria-hidden": "true" }, "+"));
  const caption = element("bdi.caption", {}, "or paste one, or choose a file");
  let photo = null;

  function search() {
    const { id, vector, where } = Object.fromEntries(new FormData(fields));
    const options = { k: HITS, ...(where.trim() && { where }) };
    if (id) {
      fill(preview, collection.thumbnails && thumbnail(collection, id));
      fill(caption, id);
    }
    if (id || vector?.trim() || photo) {
      show(results, "Searching", async () => {
        const query = id ? { id } : photo ? { photo } : { vector: numbersIn(vector) };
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
    fields.elements.id.value = "";
    fill(caption, file.name);
    const frame = element("div.picture");
    fill(preview, frame);
    picture(frame, file).catch(() => fill(frame, "No preview"));
    search();
  }

  const fields = form(
    search,
    field(collection.features ? "Or the id of a photo" : "The id of a record", "id", { value: parameters.get("id") }),
    !collection.features && field(`Or a vector of ${collection.dim} numbers`, "vector", { rows: 3 }, "textarea"),
    field("Only where", "where", { placeholder: "site = 'a' AND year >= 2020" }),
    element("button.primary", {}, "Search"),
  );
  // The id would win over a vector that is typed after it.
  fields.elements.vector?.addEventListener("input", () => (fields.elements.id.value = ""));
  const advice = collection.features ? "Drop a photo anywhere on this page. It is not stored." : "Give an id or a vector.";
  fill(results, empty("Matches appear here", advice));
  search();
  const zone = collection.features && dropZone(take, signal, preview, element("b", {}, "Drop a photo"), caption);
  return [
    heading("Search", `The nearest ${collection.features ? "photos" : "records"} in ${collection.name}.`),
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
  const [{ hits }, verdict] = await Promise.all([
    photo
      ? ask(pathOf(collection, "/search/image"), options, photo)
      : ask(pathOf(collection, "/search"), {}, JSON.stringify({ ...query, ...options })),
    collection.thumbnails && verdictOn(collection, photo, query.id),
  ]);
  // A copy that is turned or cropped may be far from the nearest. The verdict knows nothing of the filter.
  const scores = new Map(verdict ? verdict.duplicates.map((copy) => [copy.id, copy.score]) : []);
  const near = new Map(hits.filter((hit) => hit.id !== query.id).map((hit) => [hit.id, hit]));
  const copies = [...scores.keys()].filter((id) => !options.where || near.has(id)).map((id) => near.get(id) ?? { id });
  const found = [...copies, ...[...near.values()].filter((hit) => !scores.has(hit.id))];
  if (!found.length) {
    return empty("No matches", options.where ? "No record passes the filter." : "The collection has nothing to match.");
  }
  const cards = found.map((hit) => {
    const note = hit.distance === undefined ? `score ${number(scores.get(hit.id))}` : `distance ${number(hit.distance)}`;
    return card(collection, hit, note, scores.has(hit.id) && "Copy");
  });
  return [verdict && verdictLine(verdict), element("ol.cards", {}, cards)];
}

function verdictOn(collection, photo, id) {
  const asked = photo
    ? ask(pathOf(collection, "/duplicates/image"), {}, photo)
    : ask(pathOf(collection, "/duplicates"), { id });
  return asked.catch((error) => ({ status: "error", reason: error.message, duplicates: [] }));
}

function verdictLine({ status, reason, duplicates, more }) {
  if (status === "error") return element("p.verdict.warning", {}, `Copies could not be checked: ${reason}`);
  if (status === "blank") return element("p.verdict.warning", {}, "This image is blank, so nothing is called its copy.");
  if (!duplicates.length) return element("p.verdict", {}, element("b", {}, "No copy."), " These look most alike.");
  const count = `${more ? "More than " : ""}${counted(duplicates.length, "copy", "copies")}`;
  return element("p.verdict.found", {}, element("b", {}, count), " of this photo, confirmed by a second look.");
}
