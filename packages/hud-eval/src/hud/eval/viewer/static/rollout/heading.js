// A rollout's name and reward, and the ways to its neighbours.
import { h } from "../core/dom.js";
import { cost, duration, whole } from "../core/format.js";
import { rolloutLink } from "../core/route.js";
import { callout } from "../parts/notice.js";
import { cell, marked, verdict } from "../parts/rewards.js";
import { oneLine } from "../parts/values.js";

export function heading(key, run, neighbours, filters) {
  const href = (id) => rolloutLink(key, id, filters);
  const asCell = (it) => cell(it, it && href(it.id), { "aria-current": it?.id === run.id && "true" });
  const go = (id, rel, text, shortcut) =>
    h(id ? "a.button" : "span.button.off", id ? { href: href(id), rel } : {}, text, h("kbd", shortcut));
  const seconds = Object.values(run.timings).reduce((sum, it) => sum + it, 0);
  const facts = [
    run.group > 1 && `Attempt ${run.number} of ${run.group}`,
    run.state !== "running" && duration(seconds),
    run.usage?.cost_usd != null && cost(run.usage),
    ![null, "done"].includes(run.stop_reason) && h("span.warn", `stopped by ${oneLine(run.stop_reason)}`),
    neighbours.of && `${whole(neighbours.place)} of ${whole(neighbours.of)} selected`,
  ];
  const actions = [
    run.group > 1 &&
      h(
        "nav.cells",
        { "aria-label": "This task’s attempts", "--across": Math.min(run.siblings.length, 16) },
        run.siblings.map(asCell),
      ),
    go(neighbours.previous, "prev", "Previous", "p"),
    go(neighbours.next, "next", "Next", "n"),
  ];
  const title = h(
    "div",
    h("h1", h("span", run.task.slug)),
    h(
      "p.facts",
      facts.filter(Boolean).map((it) => h("span", it)),
    ),
  );
  return h("div.heading", h("div.verdict-and-name", badge(run), title), h("div.actions", actions));
}

export function remarks(key, takenOver, otherTries) {
  const cells = otherTries.map((it) => cell(it, rolloutLink(key, it.id)));
  return [
    takenOver &&
      callout("helped", "* A person took over the desktop, so this does not measure the agent alone."),
    cells.length > 0 &&
      callout(
        "plain",
        "Other tries at this attempt:",
        h("span.cells", { "--across": Math.min(cells.length, 8) }, cells),
      ),
  ];
}

function badge(run) {
  if (run.reward == null)
    return h("div.verdict", { class: run.state === "final" ? "ungraded" : run.state }, h("b", verdict(run)));
  const tone = run.reward > 1 - 1e-9 ? "full" : run.reward > 0 ? "partial" : "none";
  return h("div.verdict", { class: tone }, h("small", "Reward"), h("b", marked(run.reward, run.taken_over)));
}
