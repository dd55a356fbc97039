// On the page of jobs: a filter's outcomes and operating points. It is served as /static/panels/filter.js.

import { element, percent, row, table } from "../dom.js";
import { shares } from "../jobs.js";

export function draw(status) {
  const rows = Object.entries(status.baseline).flatMap(([stage, { points, keeps, pin }]) =>
    points.map((ofStreams, replica) => {
      const node = status.nodes.find((one) => one.stage === stage && one.replica === replica);
      const name = element("bdi.id", {}, points.length > 1 ? `${stage} ${replica + 1}` : stage);
      const kept = Math.min(...(keeps?.[replica] ?? [1]));
      const mode = kept < 1 ? `keeps the best ${percent(kept)}` : "automatic";
      return row(name, ofStreams.map(meter), pin === null ? mode : "pinned", percent(node?.load));
    }),
  );
  return [
    shares(["accepted", "rejected", "shed", "refused"].map((outcome) => [outcome, status[outcome]])),
    status.drift && element("p.verdict.warning", {}, "The stream is unlike the training data. Feed labels back, or train again."),
    element("h3", {}, "Operating points"),
    table(["Stage", "False-alarm rate", "Mode", "Load"], element("tbody", {}, rows)),
  ];
}

function meter(share) {
  return element("span.meter", {}, element("meter", { value: share, "aria-hidden": "true" }), percent(share));
}
