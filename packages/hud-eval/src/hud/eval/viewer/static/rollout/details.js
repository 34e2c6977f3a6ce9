// A rollout's row, timings and other particulars.
import { h, panel } from "../core/dom.js";
import { cost, count, duration, moment, tokens } from "../core/format.js";
import { phaseBar, phaseName } from "../parts/phases.js";
import { data, isEmpty } from "../parts/values.js";

export function detailsPanel(key, run) {
  const { task, usage } = run;
  const timings = Object.entries(run.timings);
  const spent = usage && [
    tokens(usage),
    usage.llm_call_count && count(usage.llm_call_count, "call"),
    usage.cost_usd != null && cost(usage),
  ];
  const fields = {
    template: `${task.env} / ${task.id}`,
    arguments: task.args,
    columns: task.columns,
    verifier: task.verifier,
    usage: spent?.filter(Boolean).join(" · "),
    extra: run.extra,
    started: moment(run.started_at),
    runtime: run.runtime,
    trace: run.trace_id,
    "branch of": run.parent?.trace_id,
  };
  const legend = timings.map(([phase, seconds]) =>
    h("span", phaseName(phase), " ", h("span.soft", duration(seconds))),
  );
  return panel(
    "Details",
    null,
    h(
      "div.body",
      timings.length > 0 && [phaseBar(timings), h("p.legend", legend)],
      data(key, Object.fromEntries(Object.entries(fields).filter(([, value]) => !isEmpty(value)))),
    ),
  );
}
