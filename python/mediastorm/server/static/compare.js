// Two photos side by side, with the region that they share.

import { ask, pathOf, post } from "./api.js";
import { idOf, thumbnail } from "./cards.js";
import { dialog } from "./dialog.js";
import { bytes, element, fill, moment, percent } from "./dom.js";
import { isId } from "./filter.js";

const KINDS = {
  file: "They are the same file.",
  picture: "They are the same picture.",
  part: "The first is a part of the second.",
  contains: "The second is a part of the first.",
};

export function facts({ pixels, bytes: size, time }) {
  return [pixels && `${pixels[0]} × ${pixels[1]}, `, bytes(size), element("br"), moment(time)];
}

/** Resolves to whether the user has marked them as no copies. */
export function compare(collection, ids, originals) {
  const [said, regions] = [element("p", { role: "status" }, "Comparing"), ids.map(() => element("div.region", { hidden: true }))];
  // The larger picture is grey, so the thumbnail lends it its colours.
  const side = (id, at) =>
    element(
      "figure",
      {},
      element("div.layers", {}, thumbnail(collection, id, true), thumbnail(collection, id), regions[at]),
      element("figcaption", {}, idOf(id), element("p.note", {}, facts(originals.get(id)))),
    );
  ask(pathOf(collection, "/duplicates"), { id: ids[0], where: isId(ids[1]) }).then(
    ({ duplicates: [copy], reason }) => {
      if (!copy) return fill(said, reason ?? "These two were not matched directly, but each with another of the group.");
      [copy.region, copy.copy_region].forEach(([left, top, right, bottom], at) => {
        regions[at].style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
        regions[at].hidden = false;
      });
      return fill(said, `${KINDS[copy.kind]} In the frames, ${percent(copy.score)} of the detail agrees.`);
    },
    (error) => fill(said, error.message),
  );
  const mark = () => post(collection, "/not-a-copy", { ids });
  return dialog("Compare", [element("div.pair", {}, ids.map(side)), said], "Not a copy", mark, "dialog.wide");
}
