// What a collection or a job could not take.

import { ask, pathOf } from "./api.js";
import { counted, element, empty, fill, heading, moment, paged, remembered, row, show, table } from "./dom.js";

export function refusedView(collection, parameters) {
  const [place, count] = [element("section"), element("p.count")];
  const fetchPage = async (after) => {
    const { refusals, next, total } = await ask(pathOf(collection, "/refusals"), { after });
    if (!after) fill(count, `${counted(total, "refusal")}, the newest first`);
    return [refusals.map(refusalRow), next];
  };
  show(place, "Loading refusals", () => {
    const body = element("tbody");
    const nothing = empty("Nothing was refused", "A record or a photo that cannot be indexed is listed here.");
    const frame = [count, element("div.panel", {}, refusalTable(body, "Time"))];
    return paged(body, fetchPage, nothing, { frame, ...remembered(parameters) });
  });
  return [heading("Refused", `What ${collection.name} could not take in the last 30 days, and why.`), place];
}

export function refusalTable(body, ...more) {
  return element("div.refusals", {}, table(["Id", "Reason", "Source", ...more], body));
}

export function refusalRow({ id, reason, source, time }) {
  const cells = [element("bdi.id", {}, String(id ?? "–")), reason, element("span.note", {}, source)];
  return row(...cells, ...(time === undefined ? [] : [moment(time)]));
}
