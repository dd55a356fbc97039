// The services and every job, with the panel of each job that reports.

import { ask, watch } from "./api.js";
import { refusalRow, refusalTable } from "./browse.js";
import { element, empty, heading, number } from "./dom.js";

const FIGURES = {
  read: "Read",
  indexed: "Indexed",
  refused: "Refused",
  shed: "Shed",
  lag: "Backlog",
  freshness: "Freshness, s",
  restarts: "Restarts",
};

export function jobsView() {
  const place = element("section.stack");
  watch(place, async ({ store, services, problems, jobs }) => {
    if (store === "embedded") {
      return empty("No jobs", "The embedded store needs none. To start Kafka, HBase and Flink:", "mediastorm up");
    }
    const lights = Object.entries(services).map(([name, { up, state }]) => pill(up, `${name} ${state}`));
    const sorted = jobs.toSorted((a, b) => `${a.name} ${a.job}`.localeCompare(`${b.name} ${b.job}`));
    return [
      element("p.services", {}, lights),
      problems.map((problem) => element("p.verdict.warning", {}, problem)),
      await Promise.all(sorted.map((job) => jobPanel(job, services.kafka.up))),
      !jobs.length &&
        services.jobmanager.up &&
        empty("No jobs are running", "Adding starts the jobs it needs, or:", "mediastorm submit JOB NAME"),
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
  const state = pill(job.state === "RUNNING" && !job.error, job.state.toLowerCase());
  return element(
    "section.panel.job",
    { "aria-label": `${job.job} ${job.name}` },
    element("h2", {}, job.job, element("bdi.id", {}, job.name), state),
    job.error && element("p.verdict.warning", {}, job.error),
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
