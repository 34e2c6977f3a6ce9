// The verdict of a comparison, and each job's mean over the tasks that both have.
import { h } from "../core/dom.js";
import { count, moment, signed, span } from "../core/format.js";
import { jobLink, link } from "../core/route.js";
import { callout } from "../parts/notice.js";
import { denominator, marked, stat, statusTag } from "../parts/rewards.js";

function verdictOf(difference) {
  if (!difference) return "No task was graded in both jobs";
  if (!difference.is_clear) return "No clear difference between A and B";
  return difference.mean > 0 ? "B is better than A" : "B is worse than A";
}

export function summary({
  jobs,
  means,
  difference,
  difference_errors_as_zero: asZero,
  other_arguments: unlike,
  environment_changes: changes,
}) {
  const shared = means[0].tasks;
  const title = shared ? verdictOf(difference) : "These jobs have no task in common";
  const swap = h("a.button", { href: link(`/jobs/${jobs[1].key}/compare/${jobs[0].key}`) }, "Swap A and B");
  const side = (job, place) =>
    stat(
      [
        h("b.letter", "AB"[place]),
        h("a", { href: jobLink(job.key) }, job.name),
        job.status !== "completed" && statusTag(job.status),
      ],
      marked(means[place].reward, means[place].taken_over),
      denominator(means[place]),
      `${job.agent} · ${moment(job.started_at)}`,
    );
  const change = (label, it) => {
    const tone = it.is_clear && (it.mean > 0 ? "good" : "bad");
    const notes = [`95% interval ${span(it.ci95, signed)}`, `over ${count(it.tasks, "task")}`];
    return stat(label, h("span", { class: tone }, marked(it.mean, it.taken_over, signed)), ...notes);
  };
  const isFragile = difference && asZero && verdictOf(difference) !== verdictOf(asZero);
  return [
    h(
      "div.heading",
      h("div", h("h1", title), h("p.facts", `${count(shared, "shared task")}, paired by slug`)),
      swap,
    ),
    isFragile && callout("warn", "That changes if errors count as zero, so look at them first."),
    changes.length > 0 &&
      callout("warn", `The environment differs (${changes.join(", ")}), so this does not compare the agents alone.`),
    unlike > 0 && callout("warn", `Paired, but with other arguments in B: ${count(unlike, "task")}.`),
    means.some((mean) => mean.taken_over) &&
      callout("helped", "* A person took over some of these rollouts."),
    h(
      "dl.stats.panel",
      { "aria-label": "Summary" },
      jobs.map(side),
      difference && change("B − A", difference),
      asZero && change("B − A, errors as zero", asZero),
    ),
  ];
}
