// The box for a filter, which offers the collection's tags and their commonest values.

import { ask, pathOf } from "./api.js";
import { element, field, fill } from "./dom.js";

const KEYWORDS = /^(id|and|or|not)$/i;

export function literal(value) {
  return typeof value === "string" ? `'${value.replaceAll("'", "''")}'` : String(value);
}

export function isId(id) {
  return `id = ${literal(id)}`;
}

/** The filter for a part of an id and for `where`, either of which may be empty. */
export function both(name, where) {
  const named = name && `id CONTAINS ${literal(name)}`;
  return named && where ? `(${where}) AND ${named}` : named || where;
}

export function filterBox(collection, value) {
  const offers = element("datalist", { id: "offers" });
  const box = field("Only where", "where", { value, list: "offers", placeholder: "site = 'a' AND year >= 2020" });
  const input = box.querySelector("input");
  const values = new Map();
  let tags;
  const valuesOf = (by) => values.get(by) ?? values.set(by, ask(pathOf(collection, "/count"), { by, limit: 30 })).get(by);

  async function offer() {
    const text = input.value;
    const [, before = "", last] = text.match(/^(.*\b(?:and|or|not) )?(.*)$/is);
    const known = (await (tags ??= ask(pathOf(collection, "/tags")))).tags.filter(({ kinds }) => String(kinds) !== "object");
    const tag = known.find(({ name }) => last.startsWith(`${named(name)} = `));
    const endings = tag
      ? (await valuesOf(tag.name)).values.map(({ value }) => `${named(tag.name)} = ${literal(value)}`)
      : known.map(({ name }) => `${named(name)} = `);
    if (text === input.value) fill(offers, endings.map((ending) => element("option", { value: before + ending })));
  }
  // The box works without offers, and the search itself reports what is wrong.
  for (const name of ["focus", "input"]) input.addEventListener(name, () => offer().catch(() => (tags = null)));
  return [box, offers];
}

function named(name) {
  return /^[A-Za-z_][\w.]*$/.test(name) && !KEYWORDS.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
}
