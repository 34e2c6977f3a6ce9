// Where the time went.
import { h, panel } from "../core/dom.js";
import { duration } from "../core/format.js";
import { phaseBar, phaseName } from "../parts/phases.js";

export function phasesPanel(phases) {
  if (!phases.length) return null;
  const all = phases.reduce((sum, it) => sum + it.total, 0);
  const row = ({ phase, total, median, longest }) =>
    h(
      "tr",
      h("td.label", phaseName(phase)),
      h("td.number.strong", `${Math.round((100 * total) / (all || 1))}%`),
      [median, longest].map((seconds) => h("td.number.soft", duration(seconds))),
    );
  const headings = [h("th", "Phase"), ["Share", "Median", "Longest"].map((text) => h("th.number", text))];
  return panel(
    "Where the time went",
    h("span.soft", `${duration(all)} in all`),
    h("div.body", phaseBar(phases.map((it) => [it.phase, it.total]))),
    h("table.compact", h("thead", h("tr", headings)), h("tbody", phases.map(row))),
  );
}
