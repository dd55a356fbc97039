// The services and every job, with the panel of each job that reports.

import { ask } from "./api.js";
import { element, empty, heading, number } from "./dom.js";
import { warnings, watch } from "./live.js";
import { refusalRow, refusalTable } from "./refused.js";
import { command } from "./wording.js";

const FIGURES = {
  read: "Records read",
  indexed: "Records indexed",
  refused: "Records refused",
  shed: "Records shed",
  lag_records: "Records waiting",
  freshness: "Longest wait, s",
  restarts: "Restarts",
};

export function jobsView(home) {
  const place = element("section.stack");
  watch(place, async (status) => {
    const { store, services, jobs } = status;
    if (store === "embedded") {
      const why = "The embedded store needs none. To start Kafka, HBase and Flink:";
      return [warnings(status), empty("No jobs", why, command(home, "up"))];
    }
    const lights = Object.entries(services).map(([name, { up, state }]) => pill(up, `${name} ${state}`));
    const sorted = jobs.toSorted((a, b) => `${a.name} ${a.job}`.localeCompare(`${b.name} ${b.job}`));
    return [
      element("p.services", {}, lights),
      warnings(status),
      await Promise.all(sorted.map((job) => jobPanel(job, services.kafka.up))),
      !jobs.length &&
        services.jobmanager.up &&
        empty("No jobs are running", "Adding starts the jobs it needs, or:", command(home, "submit JOB NAME")),
    ];
  });
  return [heading("Jobs", "What runs on the cluster, and how far behind it is."), place];
}

function pill(isGood, text) {
  return element(`span.pill.${isGood ? "good" : "bad"}`, {}, text);
}

export function figures(pairs) {
  const pair = ([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value));
  return element("dl.figures", {}, pairs.map(pair));
}

async function jobPanel(job, kafkaIsUp) {
  const state = pill(job.state === "RUNNING" && !job.error, job.error ? "failing" : job.state.toLowerCase());
  return element(
    "section.panel.job",
    { "aria-label": `${job.job} ${job.name}` },
    element("h2", {}, job.job, element("bdi.id", {}, job.name), state),
    figures(Object.entries(FIGURES).map(([key, label]) => [label, number(job[key])])),
    kafkaIsUp && job.reports && (await details(job).catch((error) => element("p.verdict.warning", {}, error.message))),
  );
}

async function details({ job, name }) {
  const { status, refusals } = await ask(`jobs/${job}/${encodeURIComponent(name)}`);
  const { draw } = await import(`./panels/${job}.js`);
  const refused = [element("h3", {}, "Latest refusals"), refusalTable(element("tbody", {}, refusals.map(refusalRow)))];
  return [
    status ? draw(status) : element("p.note", {}, "It has not reported on its input yet."),
    refusals.length > 0 && refused,
  ];
}

export function shares(counts) {
  const parts = counts.map(([outcome, count]) => {
    const part = element(`span.${outcome}`);
    part.style.flexGrow = count;
    return part;
  });
  const keys = counts.map(([outcome, count]) => element("li", {}, element(`i.${outcome}`), `${number(count)} ${outcome}`));
  return [element("div.shares", { "aria-hidden": "true" }, parts), element("ul.legend", {}, keys)];
}
