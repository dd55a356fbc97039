// A record as a card: its thumbnail, id and tags. It links to its own matches.

import { pathOf, request } from "./api.js";
import { button, element, fill, link } from "./dom.js";
import { deleteRecord, editTags } from "./editing.js";
import { spelt } from "./json.js";

const fetchers = new WeakMap();
const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearView.unobserve(target);
      fetchers.get(target)();
    }
  },
  { rootMargin: "400px" },
);

export function forgetThumbnails() {
  nearView.disconnect();
}

/** Show a file or a fetched image in `frame`. */
export async function picture(frame, blob) {
  const image = element("img", { alt: "", src: URL.createObjectURL(await blob) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  frame.replaceChildren(image);
}

export function thumbnail(collection, id, large = null) {
  const frame = element("div.picture");
  // Fetched, because an <img> cannot send the token.
  const blob = () => request(pathOf(collection, "/thumbnail"), { id, large }).then((reply) => reply.blob());
  fetchers.set(frame, () => picture(frame, blob()).catch(() => frame.replaceChildren("No picture")));
  nearView.observe(frame);
  return frame;
}

export function idOf(id) {
  const cut = id.lastIndexOf("/") + 1; // most photos' ids are paths
  return element("bdi.id", {}, element("span.folder", {}, id.slice(0, cut)), element("span.file", {}, id.slice(cut)));
}

/** Its link keeps the filter `where`. `deleted` is told once the user has deleted the record. */
export function card(collection, { id, tags = {} }, { note, badge, where, tools, deleted } = {}) {
  const chips = element("ul.tags");
  const chip = ([name, value]) =>
    element("li", {}, element("bdi", {}, name), " ", element("b", {}, element("bdi", {}, spelt(value))));
  const showTags = (now) => now && fill(chips, Object.entries(now).map(chip));
  const remove = async () => {
    if (!(await deleteRecord(collection, id))) return;
    made.remove();
    deleted?.(id);
  };
  const made = element(
    "li.card",
    {},
    element(
      "a",
      { href: link("search", { collection: collection.name, id, where }) },
      collection.thumbnails && thumbnail(collection, id),
      idOf(id),
    ),
    badge && element("span.badge", {}, badge),
    note && element("span.note", {}, note),
    showTags(tags),
    element("div.tools", {}, tools, button("Tags", () => editTags(collection, id).then(showTags)), button("Delete", remove)),
  );
  return made;
}
