// A job's name and headline figures. `figures` is null until a large job has been read.
import { h } from "../core/dom.js";
import { cost, count, figure, moment, percent, span, tokens, whole } from "../core/format.js";
import { linkWith } from "../core/route.js";
import { callout } from "../parts/notice.js";
import { denominator, marked, stat, statusTag } from "../parts/rewards.js";

export function summary(job, figures) {
  const facts = [
    h("span", job.agent),
    h("span", moment(job.started_at)),
    h("code", { title: job.path }, job.job_id),
  ];
  return [
    h("div.heading", h("div", h("h1", h("span", job.name), statusTag(job.status)), h("p.facts", facts))),
    warnings(job, figures),
    h("dl.stats.panel", { "aria-label": "Summary" }, stats(job, figures)),
  ];
}

function warnings(job, figures) {
  const resume = h("code", `hud resume ${job.key === job.job_id ? job.job_id.slice(0, 8) : job.path}`);
  const helped = h(
    "a",
    { href: linkWith({ show: "taken_over" }) },
    count(figures?.mean.taken_over ?? 0, "rollout"),
  );
  return [
    job.status === "stopped" && callout("warn", `Stopped early, since ${job.stop_reason}`),
    job.status === "interrupted" &&
      callout("warn", `${count(job.missing, "rollout")} to go. `, resume, " runs them."),
    job.is_mixed &&
      callout("warn", "It was resumed with another agent or environment, so its rewards come from both."),
    figures?.mean.after_agent > 0 &&
      callout(
        "warn",
        h("a", { href: linkWith({ show: "after_agent" }) }, count(figures.mean.after_agent, "rollout")),
        " failed after the agent, which may have caused that. For training, each is its group’s worst.",
      ),
    figures?.mean.taken_over > 0 &&
      callout("helped", "* A person took over ", helped, ", so the mean does not measure the agent alone."),
  ];
}

function stats(job, figures) {
  const mean = figures?.mean ?? job;
  const planned = job.total + job.missing;
  const scope =
    figures && mean.ci95 && (mean.tasks === 1 ? "for this task alone" : `from ${count(mean.graded_tasks, "task")}`);
  const progress = h("span.meter", { class: job.status, "--share": percent(job.total / planned) });
  const errors = h("a.bad", { href: linkWith({ show: "ungraded" }) }, whole(mean.errors));
  const retries = figures?.failed_attempts > 0 && ` · ${whole(figures.failed_attempts)} retried`;
  const passRate = figures?.pass_rates.findLast((rate) => rate.k > 1);
  return [
    stat("Mean reward", marked(mean.reward, mean.taken_over), denominator(mean)),
    stat("95% interval", figures ? span(mean.ci95) : "…", scope),
    passRate &&
      stat(
        `pass@${passRate.k}`,
        marked(passRate.rate, mean.taken_over),
        `over ${count(passRate.tasks, "task")} · ${figure(passRate.rate_errors_as_zero)} with errors as zero`,
      ),
    job.missing
      ? stat("Rollouts", `${whole(job.total)} of ${whole(planned)}`, progress)
      : stat("Rollouts", whole(job.total), figures && `of ${count(mean.tasks, "task")}`),
    stat("Errors", mean.errors ? errors : "0", ["ungraded", retries]),
    figures?.usage.llm_call_count > 0 &&
      stat(
        "Cost",
        cost(figures.usage),
        tokens(figures.usage) ?? count(figures.usage.llm_call_count, "model call"),
      ),
  ];
}
