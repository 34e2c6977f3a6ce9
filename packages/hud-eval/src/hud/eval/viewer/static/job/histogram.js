// How the rewards are spread. A bar filters the grid.
import { h, panel } from "../core/dom.js";
import { count, percent, whole } from "../core/format.js";
import { linkWith } from "../core/route.js";

const edge = (value) => String(Number(value.toPrecision(3)));
const short = (value) => value.toLocaleString("en-US", { notation: "compact" });

export function histogramPanel({ histogram, mean, groups, flat_groups: flat, limits }, params) {
  const tallest = Math.max(mean.errors, ...histogram.map((bin) => bin.count));
  const bar = (number, title, filter, kind, reward) => {
    const isOn = Object.entries(filter).every(
      ([name, value]) => (params[name] ?? null) === (value && String(value)),
    );
    const cleared = { low: null, below: null, show: null };
    const look = { class: kind, "--share": percent(number / tallest), "--reward": percent(reward) };
    if (!number) return h("span.bin", look, h("i"));
    const href = linkWith({ ...cleared, ...(isOn ? {} : filter) });
    const label = `${count(number, "rollout")} ${title}`;
    return h(
      "a.bin",
      { href, title: label, "aria-label": label, "aria-current": isOn && "true", ...look },
      short(number),
      h("i"),
    );
  };
  const bars = histogram.map(({ low, high, count: number }, place) => {
    const isLast = place === histogram.length - 1;
    const title = `from ${edge(low)} to ${isLast ? "" : "under "}${edge(high)}`;
    return bar(
      number,
      title,
      { low: String(low), below: isLast ? null : String(high) },
      "graded",
      place ? high : low,
    );
  });
  const axis = [histogram[0].low, histogram[histogram.length / 2].low, histogram.at(-1).high];
  const stops = Object.entries(limits).map(([reason, number]) => `${whole(number)} ${reason}`);
  const notes = [
    flat > 0 &&
      h("li", `No RL signal in ${whole(flat)} of ${count(groups, "group")}: their rewards are equal.`),
    stops.length > 0 &&
      h(
        "li",
        h("a", { href: linkWith({ show: "limited" }) }, "Stopped before finishing"),
        `: ${stops.join(", ")}.`,
      ),
  ].filter(Boolean);
  return panel(
    "Rewards",
    null,
    h(
      "div.histogram",
      h("div.bins", bars),
      h("div.bins", bar(mean.errors, "ungraded", { show: "ungraded" }, "ungraded", 0)),
      h(
        "div.axis",
        axis.map((value) => h("span", edge(value))),
      ),
      h("div.axis.alone", "errors"),
    ),
    notes.length > 0 && h("ul.notes", notes),
  );
}
