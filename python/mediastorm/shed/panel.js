// On the page of jobs: what is shed, and the budget. It is served as /static/panels/shed.js.

import { element, number, percent } from "../dom.js";
import { figures, shares } from "../jobs.js";

const SOURCES_SHOWN = 30;

export function draw({ budget, spent, step, counts, plan }) {
  const sources = plan.slice(0, SOURCES_SHOWN).map((source) => element("li", {}, element("bdi", {}, source)));
  return [
    shares(["observed", "shed"].map((outcome) => [outcome, counts[outcome] ?? 0])),
    figures([
      ["Budget", percent(budget)],
      ["Spent", percent(spent)],
      ["Step", number(step)],
    ]),
    sources.length > 0 && [element("h3", {}, "Wanted next, best first"), element("ol.tags", {}, sources)],
  ];
}
