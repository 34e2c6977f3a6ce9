// The tree of branches that a rollout is in, with a line for each snapshot.
import { h, panel } from "../core/dom.js";
import { count } from "../core/format.js";
import { rolloutLink } from "../core/route.js";
import { cell } from "../parts/rewards.js";

export function familyPanel(key, id, { root, lines, is_cut: isCut }) {
  if (!lines.length) return null;
  const cells = (list) =>
    h(
      "span.cells",
      { "--across": Math.min(list.length, 8) },
      list.map((it) => cell(it, rolloutLink(it.job, it.id), { "aria-current": it.job === key && it.id === id && "true" })),
    );
  const line = ({ depth, of, steps, cells: branches }) =>
    h(
      "li",
      { "--depth": Math.min(depth + 1, 12) },
      depth > 0 && cells([of]),
      h("span.soft", steps ? `after ${count(steps, "step")}` : "at a snapshot"),
      cells(branches),
    );
  const first = root ? [cells([root]), h("span.soft", "the first rollout")] : h("span.soft", "The first rollout is not stored here.");
  return panel(
    "Branches",
    null,
    h("div.body", h("ul.family", h("li", first), lines.map(line)), isCut && h("p.soft", "The rest are not shown.")),
  );
}
