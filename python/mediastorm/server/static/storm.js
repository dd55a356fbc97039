// A collection's input, live: what arrives, what is indexed, and how much waits.

import { ask, holdsPhotos, pathOf } from "./api.js";
import { element, empty, heading, number } from "./dom.js";
import { warnings, watch } from "./live.js";
import { command } from "./wording.js";

export function stormView(collection) {
  const [place, unit] = [element("section.stack"), holdsPhotos(collection) ? "photos" : "records"];
  watch(place, async (status) => {
    if (status.store === "embedded") {
      const why = "The embedded store indexes each write at once, so nothing queues. To take a stream through Kafka:";
      return empty("No storm to watch", why, command(collection.home, "up"));
    }
    const history = await ask(pathOf(collection, "/history"));
    return [
      warnings(status),
      element(
        "div.gauges",
        {},
        gauge("Arrival rate", `${unit} a second`, history, "arrival_rate"),
        gauge("Indexed rate", `${unit} a second`, history, "indexed_rate"),
        gauge("Backlog", unit, history, "lag_records"),
        gauge("Freshness", "seconds that the oldest has waited", history, "freshness"),
      ),
    ];
  });
  return [heading("Storm", `The last ten minutes of ${collection.name}. A gap is a time without figures.`), place];
}

function gauge(title, unit, { seconds, samples }, key) {
  const [now, peak] = [samples.at(-1), Math.max(0, ...samples.map((sample) => sample[key]))];
  const stretches = [[]];
  for (const { time, [key]: value } of samples) {
    if (value == null) stretches.push([]);
    else stretches.at(-1).push([100 + (100 * (time - now.time)) / seconds, value / (peak || 1)]);
  }
  return element(
    `section.panel.gauge.${key}`,
    { "aria-label": title },
    element("h2", {}, title),
    element("p.value", {}, element("b", {}, number(now?.[key])), ` ${unit}`),
    chart(stretches.filter((points) => points.length)),
    element("p.axis", {}, element("span", {}, `${seconds / 60} min ago`), element("span", {}, `peak ${number(peak)}`), "now"),
  );
}

/** A line for each stretch of points, which go from 0 to 100 across, and from 0 to 1 up. */
function chart(stretches) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const drawing = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  for (const points of stretches) {
    const line = points.map(([across, up]) => `${across},${98 - 92 * up}`).join(" ");
    const area = `${points[0][0]},100 ${line} ${points.at(-1)[0]},100`;
    drawing.append(shape("polygon", { points: area }), shape("polyline", { points: line }));
  }
  return drawing;
}
