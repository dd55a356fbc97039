// A record as a card: its thumbnail, id and tags. It links to its own matches.

import { pathOf, request } from "./api.js";
import { element, link } from "./dom.js";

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

export function thumbnail(collection, id) {
  const frame = element("div.picture");
  // Fetched, because an <img> cannot send the token.
  const blob = () => request(pathOf(collection, "/thumbnail"), { id }).then((reply) => reply.blob());
  fetchers.set(frame, () => picture(frame, blob()).catch(() => frame.replaceChildren("No picture")));
  nearView.observe(frame);
  return frame;
}

const spelt = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

export function card(collection, { id, tags = {} }, note, badge) {
  const cut = id.lastIndexOf("/") + 1; // most photos' ids are paths
  const chips = Object.entries(tags).map(([name, value]) =>
    element("li", {}, element("bdi", {}, name), " ", element("b", {}, element("bdi", {}, spelt(value)))),
  );
  return element(
    "li.card",
    {},
    element(
      "a",
      { href: link("search", { collection: collection.name, id }) },
      collection.thumbnails && thumbnail(collection, id),
      element("bdi.id", {}, element("span.folder", {}, id.slice(0, cut)), element("span.file", {}, id.slice(cut))),
    ),
    badge && element("span.badge", {}, badge),
    note && element("span.note", {}, note),
    chips.length > 0 && element("ul.tags", {}, chips),
  );
}
