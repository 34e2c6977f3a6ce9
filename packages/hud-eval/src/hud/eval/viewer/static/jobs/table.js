// A row for each job.
import { h } from "../core/dom.js";
import { cost, moment, span, whole } from "../core/format.js";
import { jobLink } from "../core/route.js";
import { sentence } from "../parts/notice.js";
import { intervalPlot, meanColumns, meanHeadings, statusTag } from "../parts/rewards.js";

export function jobsTable(jobs, chosen, choose) {
  const headings = [
    h("th", h("span.unseen", "Compare")),
    ["Job", "Agent", "Status"].map((text) => h("th", text)),
    meanHeadings(),
    h("th", "95% interval"),
    ["Errors", "Cost", "Started"].map((text) => h("th.number", text)),
  ];
  const row = (job) => {
    const onchange = (event) => choose(job.key, event.target.checked);
    const box = {
      type: "checkbox",
      checked: chosen.has(job.key),
      "aria-label": `Compare ${job.name}`,
      onchange,
    };
    const name = job.name ?? job.job_id;
    return h(
      "tr",
      h("td.tick", !job.problem && h("input", box)),
      h(
        "td.name",
        h("a.strong", { href: jobLink(job.key), title: name }, name),
        !job.problem && h("code.soft", job.job_id.slice(0, 8)),
      ),
      job.problem ? unreadable(job) : readable(job),
      h("td.number.soft", moment(job.started_at)),
    );
  };
  return h("table.jobs", h("thead", h("tr", headings)), h("tbody", jobs.map(row)));
}

const unreadable = (job) => [
  h("td"),
  h("td", statusTag(job.status)),
  h("td.soft.wraps", { colspan: 6 }, sentence(job.problem)),
];

function readable(job) {
  const { mean, usage } = job.figures ?? {};
  const isOnScale = mean?.ci95 && mean.ci95[0] >= 0 && mean.ci95[1] <= 1;
  return [
    h("td.agent", { title: job.agent }, job.agent),
    h("td", statusTag(job.status), job.missing > 0 && h("small", `${whole(job.missing)} to go`)),
    meanColumns(mean ?? job, job.missing),
    h("td.soft", mean ? span(mean.ci95) : "…", isOnScale && intervalPlot(mean.reward, mean.ci95)),
    h("td.number", { class: job.errors ? "bad" : "soft" }, whole(job.errors)),
    h("td.number", usage ? cost(usage) : "…"),
  ];
}
