// Look through a collection's records, and add photos to it.

import { ask, holdsPhotos, pathOf } from "./api.js";
import { card } from "./cards.js";
import { counted, element, empty, field, fill, form, go, heading, number, paged, remembered, show } from "./dom.js";
import { dropZone } from "./drop.js";
import { addPhotos } from "./editing.js";
import { both, filterBox } from "./filter.js";
import { command } from "./wording.js";

export function browseView(collection, parameters, signal) {
  const [name, where] = ["name", "where"].map((key) => parameters.get(key)?.trim() ?? "");
  const [place, added] = [element("section"), element("div", { "aria-live": "polite" })];
  const list = () => show(place, "Loading records", () => recordList(collection, both(name, where), where, parameters));
  list();
  const filter = form(
    (fields) => go("browse", { collection: collection.name, ...fields }),
    field("A part of the id", "name", { value: name }),
    filterBox(collection, where),
    element("button", {}, "Filter"),
  );
  const take = (files) => addPhotos(collection, files, added).then(list);
  const invitation = [element("b", {}, "Drop photos to add them"), element("span.caption", {}, "or choose files")];
  const zone = holdsPhotos(collection) && dropZone("Add photos", take, signal, true, invitation);
  return [heading("Browse", "The latest come first.", filter), zone, added, place];
}

/** The records that pass `filter`, and how many they are. Their links keep `where`. */
export async function recordList(collection, filter, where, parameters) {
  const countOf = async (where) => (await ask(pathOf(collection, "/count"), { where })).count;
  let [all, passing] = await Promise.all([countOf(), filter && countOf(filter)]);
  const line = element("p.count");
  const sayCount = () => {
    const total = counted(all, holdsPhotos(collection) ? "photo" : "record");
    return fill(line, filter ? `${number(passing)} of ${total}` : total);
  };
  const deleted = () => {
    [all, passing] = [all - 1, passing - 1];
    sayCount();
  };
  const fetchPage = async (after) => {
    const { records, next } = await ask(pathOf(collection, "/records"), { limit: 60, after, where: filter });
    return [records.map((record) => card(collection, record, { where, deleted })), next];
  };
  const nothing = filter
    ? empty("No matches", "No record passes the filter.")
    : empty("This collection is empty", "Add files or a folder:", command(collection.home, "add", collection.name, "PATH"));
  return [all > 0 && sayCount(), await paged(element("ul.cards"), fetchPage, nothing, remembered(parameters))];
}
