// Files that are dropped anywhere on the page, pasted, or chosen.

import { element } from "./dom.js";

/** `take` gets a list of at least one file. */
export function dropZone(label, take, signal, multiple, ...children) {
  const taken = (files) => files.length && take([...files]);
  const chosen = ({ target }) => {
    taken(target.files);
    target.value = ""; // so that the same file can be chosen again
  };
  const input = element("input.unseen", { type: "file", "aria-label": label, multiple, change: chosen });
  const zone = element("label.drop", {}, input, children);
  const listen = (name, listener) => document.addEventListener(name, listener, { signal });
  for (const name of ["dragover", "dragleave", "drop"]) {
    listen(name, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", name === "dragover");
    });
  }
  listen("drop", (event) => taken(event.dataTransfer.files));
  listen("paste", (event) => taken(event.clipboardData.files));
  return zone;
}
