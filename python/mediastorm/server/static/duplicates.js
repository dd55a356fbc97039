// Review the groups of copies: which photo to keep, and which files could go.

import { ask, pathOf } from "./api.js";
import { card } from "./cards.js";
import { compare, facts } from "./compare.js";
import { button, counted, element, empty, fill, heading, paged, percent, remembered, show, slices } from "./dom.js";

const GROUPS_A_PAGE = 20;
const CARDS_A_PAGE = 120;

export function duplicatesView(collection, parameters, signal) {
  const place = element("section");
  const review = () => show(place, "Comparing photos", (waiting) => groups(collection, parameters, waiting, signal, review));
  if (collection.thumbnails) review();
  else place.append(empty("No photos to compare", "Duplicates are found in collections of photos that keep thumbnails."));
  return [heading("Duplicates", "Groups of photos that are copies of one another. This page never deletes a file."), place];
}

async function groups(collection, parameters, waiting, signal, again) {
  let found;
  while (!(found = await ask(pathOf(collection, "/duplicates/groups"))).groups) {
    if (signal.aborted) return null;
    waiting.lastChild.textContent = `Comparing photos: ${percent(found.done)}`;
  }
  const originals = new Map(Object.entries(found.originals));
  const choices = found.ranked.map((ids) => new Choice(collection, ids));
  const said = element("span", { role: "status" });
  const summary = [element("b", {}, counted(choices.length, "group")), ` among ${counted(found.photos, "photo")}.`];
  const download = choices.length > 0 && button("Download the list of files to remove", () => save(collection, choices, originals, said));
  const nothing = empty("No duplicates", "No photo that was checked is a copy of another.");
  const draw = (choice) => group(collection, choice, originals, again);
  return [
    element("div.verdict.tools", {}, element("span", {}, summary), download, said),
    await leftOut(collection, found.blank_ids, "is blank", "are blank"),
    await leftOut(collection, found.error_ids, "could not be checked", "could not be checked"),
    await paged(element("div.groups"), slices(choices, GROUPS_A_PAGE, draw), nothing, remembered(parameters)),
  ];
}

/** A group, the best photo first, and the one to keep. The user's choice lasts as long as the tab. */
class Choice {
  constructor(collection, ids) {
    this.ids = ids;
    this.keyOf = (id) => `keep ${collection.name} ${id}`;
  }

  get kept() {
    return this.ids.find((id) => sessionStorage.getItem(this.keyOf(id))) ?? this.ids[0];
  }

  set kept(id) {
    sessionStorage.removeItem(this.keyOf(this.kept));
    sessionStorage.setItem(this.keyOf(id), "yes");
  }
}

function group(collection, choice, originals, again) {
  const panel = element("section.panel");
  const cardOf = (id, kept) => {
    const keep = () => {
      choice.kept = id;
      draw().then(() => panel.querySelector(".card:has(.badge) a")?.focus());
    };
    const look = async () => (await compare(collection, [kept, id], originals)) && again();
    const deleted = () => {
      choice.ids = choice.ids.filter((other) => other !== id);
      return choice.ids.length > 1 ? draw() : panel.remove();
    };
    const tools = id !== kept && [button("Compare", look), button("Keep", keep)];
    return card(collection, { id }, { note: facts(originals.get(id)), badge: id === kept && "Keep", tools, deleted });
  };
  async function draw() {
    const { ids, kept } = choice;
    const ordered = [kept, ...ids.filter((id) => id !== kept)];
    const cards = await paged(element("ul.cards"), slices(ordered, CARDS_A_PAGE, (id) => cardOf(id, kept)));
    fill(panel, element("h2", {}, counted(ids.length, "photo")), cards);
  }
  draw();
  return panel;
}

async function leftOut(collection, ids, one, many) {
  if (!ids.length) return null;
  const cards = await paged(element("ul.cards"), slices(ids, CARDS_A_PAGE, (id) => card(collection, { id })));
  const title = `${counted(ids.length, "photo")} ${ids.length === 1 ? one : many}`;
  return element("details.verdict", {}, element("summary", {}, title), cards);
}

/** A path on each line. A file is listed only if the photo that is kept has one too, or it might be the last. */
function save(collection, choices, originals, said) {
  const fileOf = (id) => originals.get(id).file;
  const others = choices.flatMap(({ ids, kept }) => ids.filter((id) => id !== kept).map((id) => [id, kept]));
  const keptFiles = new Set(choices.map(({ kept }) => kept && fileOf(kept)));
  const files = others.map(([id, kept]) => fileOf(kept) && fileOf(id)).filter((file) => file && !keptFiles.has(file));
  const lines = files.filter((file) => !/\p{Cc}/u.test(file)); // a line break would make two names of one
  const rest = others.length - lines.length;
  fill(
    said,
    `The list has ${counted(lines.length, "file")}.`,
    rest > 0 && ` ${counted(rest, "copy is", "copies are")} left out: uploads, copies of a kept upload, and names with line breaks.`,
  );
  const href = URL.createObjectURL(new Blob([...new Set(lines)].map((line) => `${line}\n`), { type: "text/plain" }));
  element("a", { href, download: `${collection.name}-files-to-remove.txt` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
