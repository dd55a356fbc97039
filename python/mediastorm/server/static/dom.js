// Building blocks. Every string becomes a text node, so no id or tag can become markup.

const OUTAGES = [0, 429, 502, 503, 504];

/** `kind` is a tag with optional classes, such as "p.hint". */
export function element(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value != null && value !== false) made.setAttribute(name, value === true ? "" : value);
  }
  return fill(made, children);
}

/** Replace the children. Those that are null or false are left out. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return parent;
}

export function link(view, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return `#${view}?${new URLSearchParams(given)}`;
}

/** Go to a view. The same address again draws it afresh. */
export function go(view, parameters) {
  const address = link(view, parameters);
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}

/** Note in the address how far a list goes, for Back, a reload and a link. */
export function remember(name, value) {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  history.replaceState(history.state, "", link(view, { ...Object.fromEntries(new URLSearchParams(query)), [name]: value }));
}

export function button(label, click, attributes = {}) {
  return element("button", { type: "button", click, ...attributes }, label);
}

export function heading(title, about, ...tools) {
  return element("div.heading", {}, element("div", {}, element("h1", {}, title), element("p", {}, about)), tools);
}

export function loading(what) {
  return element("div.state.loading", { role: "status" }, element("span.spinner"), what);
}

export function empty(title, advice, command) {
  const typed = command && element("code", {}, command);
  return element("div.state.empty", {}, element("h2", {}, title), element("p", {}, advice), typed);
}

export function failure(error, retry) {
  const again = retry && button("Try again", retry);
  return element(
    "div.state.failure",
    { role: "alert" },
    element("h2", {}, "That did not work"),
    element("p", {}, error.message),
    again,
  );
}

/** Show in `place` that `work` is under way, and then what it returns or why it failed. A later call wins. */
export async function show(place, what, work) {
  const waiting = loading(what);
  fill(place, waiting);
  await attempt(place, waiting, () => work(waiting), () => show(place, what, work));
}

/** During an outage it goes on trying, behind the failure that it shows. */
async function attempt(place, shown, work, retry) {
  try {
    const outcome = await work();
    if (shown.parentNode === place) fill(place, outcome);
  } catch (error) {
    if (shown.parentNode !== place) return;
    if (!shown.matches(".failure")) fill(place, (shown = failure(error, retry)));
    if (OUTAGES.includes(error.status)) pause(3).then(() => shown.isConnected && attempt(place, shown, work, retry));
  }
}

/** A list that grows by a page at a time, from `pages` at first. `fetchPage(after)` gives [nodes, next]. */
export async function paged(list, fetchPage, whenEmpty, { frame = list, pages = 1, grew } = {}) {
  const tail = element("div.more");
  let [next, count] = [null, 0];
  async function extend() {
    const [nodes, following] = await fetchPage(next);
    list.append(...nodes);
    [next, count] = [following, count + 1];
    return next && button("Show more", more);
  }
  async function more() {
    const first = list.children.length;
    await show(tail, "Loading more", extend);
    if (list.isConnected) grew?.(count);
    list.children[first]?.querySelector("a")?.focus();
  }
  do fill(tail, await extend());
  while (next && count < pages);
  return list.children.length ? [frame, tail] : whenEmpty;
}

/** `fetchPage` for a list that is all here. */
export function slices(items, size, draw) {
  return (after) => [items.slice(after ?? 0, (after ?? 0) + size).map(draw), (after ?? 0) + size < items.length && (after ?? 0) + size];
}

/** The options of `paged` for a view's main list, whose length the address keeps. */
export function remembered(parameters) {
  return { pages: Math.min(Number(parameters.get("pages")), 100), grew: (pages) => remember("pages", pages) };
}

export function field(label, name, attributes, kind = "input") {
  const input = element(kind, { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
  return element("label.field", {}, element("span", {}, label), input);
}

/** `submit` gets the fields by name. */
export function form(submit, ...children) {
  const send = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return element("form", { submit: send }, children);
}

export function table(columns, body) {
  const head = element("tr", {}, columns.map((column) => element("th", { scope: "col" }, column)));
  return element("table", {}, element("thead", {}, head), body);
}

export function row(...cells) {
  return element("tr", {}, cells.map((cell) => element("td", {}, cell)));
}

export function number(value) {
  if (value == null) return "–";
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export function counted(count, one, many = `${one}s`) {
  return `${number(count)} ${count === 1 ? one : many}`;
}

export function percent(share) {
  return share == null ? "–" : `${number(Math.round(share * 1000) / 10)}%`;
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(count || 1) / 3), 3);
  return `${number(count / 1000 ** power)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

/** In the reader's own time zone. */
export function moment(seconds) {
  if (seconds == null) return "–";
  const date = new Date(1000 * seconds);
  return element("time", { datetime: date.toISOString() }, date.toLocaleString("sv"));
}

export function pause(seconds) {
  return new Promise((wake) => setTimeout(wake, seconds * 1000));
}
