// What a user with the full token can change. None of it touches a file.

import { ask, pathOf, post } from "./api.js";
import { dialog } from "./dialog.js";
import { button, counted, element, failure, field, fill } from "./dom.js";
import { isId } from "./filter.js";
import { parse, stringify } from "./json.js";

export function deleteRecord(collection, id) {
  const about = [element("bdi.id", {}, id), element("p", {}, `It leaves ${collection.name}. Its file, if it has one, stays.`)];
  const remove = async () => {
    // A delete by filter needs no version.
    await post(collection, "/delete", collection.versioned ? { where: isId(id) } : { ids: [id] });
  };
  return dialog("Delete this record?", about, "Delete", remove);
}

/** Resolves to the record's tags, if they were saved. Only those that were changed are sent. */
export async function editTags(collection, id) {
  const rows = element("div.stack");
  const addRow = ([name, value] = ["", ""]) =>
    rows.append(element("div.pair", {}, field("Name", "name", { value: name }), field("Value", "value", { value: typed(value) })));
  const stored = async () => (await ask(pathOf(collection, "/record"), { id })).tags;
  let before;
  try {
    before = new Map(Object.entries(await stored()));
  } catch (error) {
    return dialog("Tags", failure(error), "Try again", () => {}).then((again) => again && editTags(collection, id));
  }
  [...before, undefined].forEach(addRow);
  let saved = null;
  const save = async () => {
    const inputs = [...rows.children].map((row) => row.querySelectorAll("input"));
    const after = new Map(inputs.filter(([name]) => name.value).map(([name, value]) => [name.value, valueOf(value.value)]));
    const changed = [...new Set([...before.keys(), ...after.keys()])]
      .map((name) => [name, after.get(name) ?? null])
      .filter(([name, value]) => stringify(value) !== stringify(before.get(name) ?? null));
    if (changed.length) await post(collection, "/update", { ids: [id], tags: Object.fromEntries(changed) });
    saved = await stored();
  };
  const advice = element("p.note", {}, 'Clear a name to remove its tag. Put a number in "quotes" to keep it as text.');
  await dialog("Tags", [element("bdi.id", {}, id), rows, button("Another tag", () => addRow()), advice], "Save", save);
  return saved;
}

function valueOf(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** So that `valueOf` gives it back. A field drops line breaks. */
function typed(value) {
  return typeof value === "string" && valueOf(value) === value && !/[\r\n]/.test(value) ? value : stringify(value);
}

/** Add each file under its name, and say in `place` how it goes. A photo that has that name already is kept. */
export async function addPhotos(collection, files, place) {
  const faults = [];
  for (const [done, file] of files.entries()) {
    fill(place, element("p.verdict", {}, `Adding ${done + 1} of ${counted(files.length, "photo")}`));
    try {
      const isTaken = await ask(pathOf(collection, "/record"), { id: file.name }).catch((error) => {
        if (error.status !== 404) throw error;
      });
      if (isTaken) throw new Error("The collection has a photo of that name. Rename the file, or delete that photo.");
      await ask(pathOf(collection, "/images"), { id: file.name, version: collection.versioned ? 0 : null }, file);
    } catch (error) {
      faults.push(element("p.verdict.warning", {}, element("bdi", {}, file.name), ": ", error.message));
      if ([401, 403].includes(error.status)) return fill(place, faults);
    }
  }
  return fill(place, element("p.verdict.found", {}, `Added ${counted(files.length - faults.length, "photo")}.`), faults);
}
