// A collection's input, live: what arrives, what is indexed, and how much waits.

import { holdsPhotos, watch } from "./api.js";
import { element, empty, heading, number } from "./dom.js";

const SHOWN_SECONDS = 120;
const RATE_SECONDS = 4; // receipts come in bursts, so a rate is over a few snapshots

export function stormView(collection) {
  const [place, samples] = [element("section"), []];
  const unit = holdsPhotos(collection) ? "photos" : "messages";
  watch(place, (status) => {
    if (status.store === "embedded") {
      const why = "The embedded store indexes each write at once, so nothing queues. To take a stream through Kafka:";
      return empty("No storm to watch", why, "mediastorm up");
    }
    const seen = status.collections.find(({ name }) => name === collection.name) ?? {};
    record(samples, { ...seen, time: status.time });
    const missing = (seen.missing_jobs ?? []).map(
      (job) => `Input waits, and no ${job} job runs: mediastorm submit ${job} ${collection.name}`,
    );
    return [
      [...status.problems, ...missing].map((problem) => element("p.verdict.warning", {}, problem)),
      element(
        "div.gauges",
        {},
        gauge("Arrival rate", `${unit}/s`, samples, "arrivalRate"),
        gauge("Indexed rate", `${unit}/s`, samples, "indexedRate"),
        gauge("Backlog", unit, samples, "lag"),
        gauge("Freshness", "s, the age of the oldest that waits", samples, "freshness"),
      ),
    ];
  });
  return [heading("Storm", `The last two minutes of ${collection.name}.`), place];
}

function record(samples, sample) {
  const before = samples.findLast(({ time }) => sample.time - time >= RATE_SECONDS) ?? samples[0];
  const rate = (count) =>
    before?.[count] == null || sample[count] == null
      ? null
      : Math.max(0, sample[count] - before[count]) / (sample.time - before.time);
  samples.push({ ...sample, arrivalRate: rate("arrived"), indexedRate: rate("done") });
  while (sample.time - samples[0].time > SHOWN_SECONDS) samples.shift();
}

function gauge(title, unit, samples, key) {
  const known = samples.filter((sample) => sample[key] != null);
  const [now, peak] = [samples.at(-1), Math.max(0, ...known.map((sample) => sample[key]))];
  const points = known.map((sample) => [100 + (100 * (sample.time - now.time)) / SHOWN_SECONDS, sample[key] / (peak || 1)]);
  return element(
    `section.panel.gauge.${key}`,
    { "aria-label": title },
    element("h2", {}, title),
    element("p.value", {}, element("b", {}, number(now[key])), ` ${unit}`),
    chart(points),
    element("p.axis", {}, element("span", {}, "2 min ago"), element("span", {}, `peak ${number(peak)}`), "now"),
  );
}

/** Points go from 0 to 100 across, and from 0 to 1 up. */
function chart(points) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const drawing = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const line = points.map(([across, up]) => `${across},${98 - 92 * up}`).join(" ");
  if (points.length) {
    const area = `${points[0][0]},100 ${line} ${points.at(-1)[0]},100`;
    drawing.append(shape("polygon", { points: area }), shape("polyline", { points: line }));
  }
  return drawing;
}
