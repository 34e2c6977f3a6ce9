// How a reward, a mean and an interval look, wherever they are shown.
import { h } from "../core/dom.js";
import { brief, count, figure, percent, span, whole } from "../core/format.js";

const STATES = { running: "Running", abandoned: "Cut short", retried: "Failed, and retried" };

export const verdict = ({ state, reward }) => STATES[state] ?? (reward == null ? "Ungraded" : figure(reward));

// One attempt, as a link. Null is a slot that has none yet.
export function cell(attempt, href, attributes) {
  if (!attempt) return h("span.cell.waiting", { title: "Not started" });
  const { state, reward, error, taken_over: takenOver } = attempt;
  const kind = state !== "final" ? state : reward == null ? "ungraded" : "graded";
  const notes = [error, attempt.after_agent && "failed after the agent", takenOver && "taken over by a person"];
  const title = [verdict(attempt), ...notes].filter(Boolean).join(" · ");
  const text = { running: "", abandoned: "–", retried: "!", ungraded: "!" }[kind] ?? brief(reward);
  const element = h("a.cell", { href, title, class: kind, "aria-label": title, ...attributes }, text);
  element.style.setProperty("--reward", percent(reward ?? 0));
  element.classList.toggle("negative", kind === "graded" && reward <= -1e-9);
  element.classList.toggle("long", text.length > 3);
  element.classList.toggle("faulty", Boolean(error));
  element.classList.toggle("helped", takenOver);
  element.classList.toggle("faded", attempt.matches === false);
  return element;
}

// A figure that rewards went into. Beside a mean, `meanColumns` or `denominator` must stand.
export function marked(value, takenOver, format = figure) {
  const title = `A person took over ${count(Number(takenOver ?? 0), "rollout")}`;
  return [format(value), value != null && takenOver > 0 && h("abbr.helped-mark", { title }, "*")];
}

const afterAgent = (mean) => (mean.after_agent > 0 ? ` · ${whole(mean.after_agent)} failed after the agent` : "");

export const denominator = (mean) =>
  mean.reward_errors_as_zero == null
    ? "no results"
    : `over ${whole(mean.graded)} graded · ${figure(mean.reward_errors_as_zero)} with errors as zero${afterAgent(mean)}`;

export const meanHeadings = () => ["Mean", "Graded", "Errors as 0"].map((text) => h("th.number", text));

export function meanColumns(mean, missing = 0) {
  const total = mean.graded + mean.errors + missing;
  return [
    h("td.number.strong", marked(mean.reward, mean.taken_over)),
    h(
      "td.number.soft",
      total ? `${whole(mean.graded)}/${whole(total)}` : "–",
      mean.after_agent > 0 && h("span.bad", { title: "Failed after the agent" }, ` (${whole(mean.after_agent)} after)`),
    ),
    h("td.number.soft", figure(mean.reward_errors_as_zero)),
  ];
}

// A dot for the mean and a band for its interval, on a scale from `low` to `high`.
export function intervalPlot(mean, interval, [low, high] = [0, 1]) {
  if (mean == null) return null;
  const at = (value) => percent((value - low) / (high - low));
  const [from, to] = interval ?? [mean, mean];
  const title = interval ? `95% interval ${span(interval)}` : "No interval";
  const place = { "--from": at(from), "--to": at(to), "--at": at(mean) };
  return h("span.interval", { role: "img", title, "aria-label": title, ...place });
}

export const statusTag = (status) => h("span.status", { class: status }, status);

export const stat = (label, value, ...notes) =>
  h(
    "div.stat",
    h("dt", label),
    h("dd.value", value),
    notes.filter(Boolean).map((it) => h("dd.soft", it)),
  );
