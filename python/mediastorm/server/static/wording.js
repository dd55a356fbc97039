// The server's reasons are written for programmers. These are the same in the page's words.

const BY_STATUS = {
  413: "That is too large. A photo may have up to 32 MiB.",
  429: "The server is busy. Try again in a moment.",
  500: "The server failed. Its log has the details.",
  503: "The store or another service does not answer. Jobs shows which one.",
};
const FIELDS = { k: "The number of matches", radius: "The distance", id: "The id", vector: "The vector" };
const RULES = [
  [/^\S+ has no record with the id (.*)$/s, "No record has the id $1. If you know only a part of it, use Browse"],
  [/^there is no collection named ([\w-]+).*/s, "There is no collection named $1. Choose another above"],
  [/^the query in row \d+/, "The vector"],
  [/^nothing was written; [^:]*: /, "It was not saved: "],
  [/^(k|radius|id|vector)(?:\.\d+)?: (?:input|string)/, (_, name) => FIELDS[name]],
  [/^(k|radius) is /, (_, name) => `${FIELDS[name]} is `],
  [/; \/docs .*$/, ""],
];

export function inOurWords(status, reason) {
  const text = BY_STATUS[status] ?? RULES.reduce((so, [sign, words]) => so.replace(sign, words), reason);
  return text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

/** A command that works from any folder on the server's machine. */
export function command(home, ...words) {
  if (!home) return ["mediastorm", ...words].join(" ");
  const quoted = /^[\w@%+=:,./-]+$/.test(home) ? home : `'${home.replaceAll("'", "'\\''")}'`;
  return ["mediastorm --home", quoted, ...words].join(" ");
}
