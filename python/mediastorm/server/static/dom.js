// Building blocks. Every string becomes a text node, so no id or tag can become markup.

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
  const again = retry && element("button", { type: "button", click: retry }, "Try again");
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
  const outcome = await work(waiting).catch((error) => failure(error, () => show(place, what, work)));
  if (waiting.parentNode === place) fill(place, outcome);
}

/** A list that grows by a page at a time. `fetchPage(after)` gives [nodes, next]. */
export async function paged(list, fetchPage, whenEmpty, frame = list) {
  const tail = element("div.more");
  async function extend(after) {
    const [nodes, next] = await fetchPage(after);
    list.append(...nodes);
    const more = async () => {
      const first = list.children.length;
      await show(tail, "Loading more", () => extend(next));
      list.children[first]?.querySelector("a")?.focus();
    };
    return next && element("button", { type: "button", click: more }, "Show more");
  }
  fill(tail, await extend(null));
  return list.children.length ? [frame, tail] : whenEmpty;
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

export function pause(seconds) {
  return new Promise((wake) => setTimeout(wake, seconds * 1000));
}
