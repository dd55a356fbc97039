// A question in front of the page.

import { element, fill, form } from "./dom.js";

/** Resolves to whether `act` has run, with the form's fields. If that fails, the dialog stays and says why. */
export function dialog(title, content, verb, act, kind = "dialog") {
  const fault = element("div");
  const submit = async (fields) => {
    button.disabled = true;
    try {
      await act(fields);
      box.close("done");
    } catch (error) {
      fill(fault, element("p.verdict.warning", { role: "alert" }, error.message));
      button.disabled = false;
    }
  };
  const button = element("button.primary", {}, verb);
  const cancel = element("button", { type: "button", click: () => box.close() }, "Close");
  const buttons = element("div.tools", {}, cancel, button);
  const box = element(`${kind}.panel`, { "aria-label": title }, form(submit, element("h2", {}, title), content, fault, buttons));
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => {
    box.addEventListener("close", () => {
      box.remove();
      resolve(box.returnValue === "done");
    });
  });
}
