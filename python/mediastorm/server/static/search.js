// Drop a photo, or name a record, and see its matches. The address holds the whole search, and the view only shows it.

import { ask, holdsPhotos, pathOf, post, request } from "./api.js";
import { card, picture, thumbnail } from "./cards.js";
import { counted, element, empty, field, fill, form, go, heading, number, paged, remembered, show, slices } from "./dom.js";
import { dropZone } from "./drop.js";
import { both, filterBox } from "./filter.js";
import { recordList } from "./browse.js";

const HITS_A_PAGE = 30;
const MOST_HITS = 300;
const KINDS = { file: "Same file", picture: "Copy", part: "Holds it", contains: "Part of it" };
const QUERIES = ["id", "name", "text", "vector"];

export function searchView(collection, parameters, signal) {
  const asked = Object.fromEntries(parameters);
  const results = element("section.results", { "aria-label": "Matches", "aria-live": "polite" });
  const preview = element("div.preview", {}, element("span.glyph", { "aria-hidden": "true" }, "+"));
  const [photos, words] = [holdsPhotos(collection), collection.features?.words];

  function search(photo) {
    const typed = Object.fromEntries([...new FormData(fields)].filter(([, value]) => value.trim()));
    const held = QUERIES.some((name) => name in typed) ? {} : photo;
    go("search", { collection: collection.name, ...typed, ...held });
  }

  function take([file]) {
    clearAllBut(null);
    fill(preview);
    show(results, "Sending the photo", async () => {
      const { key } = await ask("held/image", {}, file);
      if (!signal.aborted) search({ photo: key, file: file.name });
    });
  }

  async function find() {
    if (asked.name) return recordList(collection, both(asked.name, asked.where), asked.where, parameters);
    const photo = asked.photo && (await (await request("held/image", { key: asked.photo })).blob());
    if (photo) {
      const frame = element("div.picture");
      fill(preview, frame);
      picture(frame, photo).catch(() => fill(frame, "No preview"));
    }
    const { id, text, vector, radius, where } = asked;
    const query = photo ? { photo } : id ? { id } : text ? { text } : { vector: numbersIn(vector) };
    return matches(collection, query, { ...(radius ? { radius: Number(radius) } : { k: MOST_HITS }), where }, parameters);
  }

  const or = (label) => (photos || words ? `Or ${label}` : label[0].toUpperCase() + label.slice(1));
  const fields = form(
    () => search({ photo: asked.photo, file: asked.file }),
    words && field(photos ? "Or some words" : "Some words", "text", { value: asked.text }),
    field(or(`the id of a ${photos ? "photo" : "record"}`), "id", { value: asked.id }),
    field(photos ? "Or a part of a file name" : "Or a part of an id", "name", { value: asked.name }),
    !collection.features && field(`Or a vector of ${collection.dim} numbers`, "vector", { rows: 3 }, "textarea"),
    filterBox(collection, asked.where),
    field("All within the distance", "radius", { type: "number", step: "any", value: asked.radius, placeholder: "else the nearest" }),
    element("button.primary", {}, "Search"),
  );
  if (asked.vector && fields.elements.vector) fields.elements.vector.value = asked.vector;
  // Only one query is searched for, so the one that is typed clears the others.
  const queries = QUERIES.flatMap((name) => fields.querySelector(`[name="${name}"]`) ?? []);
  const clearAllBut = (kept) => queries.forEach((one) => one === kept || (one.value = ""));
  for (const one of queries) one.addEventListener("input", () => clearAllBut(one));

  if (asked.id && collection.thumbnails) fill(preview, thumbnail(collection, asked.id));
  if ([...QUERIES, "photo"].some((name) => asked[name])) {
    // On a phone the matches are below the form.
    const reveal = () => !scrollY && results.getBoundingClientRect().top > innerHeight / 2 && results.scrollIntoView();
    show(results, "Searching", find).then(reveal);
  } else {
    const dropped = "Drop a photo anywhere on this page. It is not added, and the server forgets it within a day.";
    fill(results, empty("Matches appear here", photos ? dropped : `Give ${words ? "some words" : "a vector"} or an id.`));
  }
  const caption = element("bdi.caption", {}, asked.file ?? asked.id ?? "or paste one, or choose a file");
  const zone = photos && dropZone("Choose a photo", take, signal, false, preview, element("b", {}, "Drop a photo"), caption);
  return [
    heading("Search", `The nearest ${photos ? "photos" : "records"} in ${collection.name}.`),
    element("div.split", {}, element("section.panel.query", { "aria-label": "Query" }, zone, fields), results),
  ];
}

function numbersIn(text) {
  const words = text.split(/[\s,;[\]]+/).filter(Boolean);
  const wrong = words.find((word) => !Number.isFinite(Number(word)));
  if (wrong) throw new Error(`${wrong} is not a number. Give numbers with commas or spaces between them.`);
  return words.map(Number);
}

async function matches(collection, { photo, ...query }, options, parameters) {
  const [{ hits, more }, verdict] = await Promise.all([
    photo
      ? ask(pathOf(collection, "/search/image"), options, photo)
      : post(collection, "/search", { ...query, ...options }),
    collection.thumbnails && !query.text && verdictOn(collection, photo, query.id, options.where),
  ]);
  // A copy that is turned or cropped may be far from the nearest, and is shown all the same.
  const copies = new Map(verdict ? verdict.duplicates.map((copy) => [copy.id, copy]) : []);
  const near = new Map(hits.filter((hit) => hit.id !== query.id).map((hit) => [hit.id, hit]));
  const found = [...new Set([...copies.keys(), ...near.keys()])].map((id) => ({ ...copies.get(id), ...near.get(id) }));
  const cardOf = (hit) => {
    const note = hit.distance === undefined ? `score ${number(hit.score)}` : `distance ${number(hit.distance)}`;
    const badge = copies.has(hit.id) && KINDS[hit.kind];
    return card(collection, hit, { note: hit.missing ? `${note}; its file is gone` : note, badge, where: options.where });
  };
  if (!found.length) return empty("No matches", whyNone(options));
  const lines = [verdict && verdictLine(verdict, options.where), "radius" in options && radiusLine(near.size, more)];
  return [...lines, await paged(element("ol.cards"), slices(found, HITS_A_PAGE, cardOf), null, remembered(parameters))];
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

function verdictLine({ status, reason, duplicates, more, blocked }, where) {
  if (status === "error") return element("p.verdict.warning", {}, `Copies could not be checked: ${reason}`);
  if (status === "blank") return element("p.verdict.warning", {}, "This image is blank, and no other has its bytes.");
  const among = where ? " among the photos that pass the filter" : "";
  const listed = blocked?.length > 0 && element("p.verdict.warning", {}, "It is a copy of a photo on the blocklist.");
  const count = `${more ? "More than " : ""}${counted(duplicates.length, "copy", "copies")}`;
  return [
    listed,
    duplicates.length
      ? element("p.verdict.found", {}, element("b", {}, count), ` of this photo${among}. The others only look alike.`)
      : element("p.verdict", {}, element("b", {}, `No copy${among}.`), " These look most alike."),
  ];
}
