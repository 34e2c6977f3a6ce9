// Each task in both jobs, the largest changes first.
import { h } from "../core/dom.js";
import { percent, signed, whole } from "../core/format.js";
import { jobLink, linkWith, rolloutLink } from "../core/route.js";
import { pager } from "../parts/controls.js";
import { cell, marked, meanColumns, meanHeadings } from "../parts/rewards.js";

const KINDS = {
  all: "All",
  better: "Better in B",
  worse: "Worse in B",
  same: "The same",
  ungraded: "Ungraded",
  only_in_a: "Only in A",
  only_in_b: "Only in B",
};

export function kindTabs({ counts }, params) {
  const tab = ([kind, text]) => {
    const attributes = {
      href: linkWith({ kind }),
      "aria-current": (params.kind ?? "all") === kind && "true",
    };
    return h("a", attributes, text, h("span.soft", whole(counts[kind])));
  };
  return Object.entries(KINDS)
    .filter(([kind]) => counts[kind])
    .map(tab);
}

export function tasksTable(data) {
  if (!data.rows.length) return h("p.empty", "No task matches.");
  const [a, b] = data.jobs;
  const largest = Math.max(1, ...data.rows.map((row) => Math.abs(row.change ?? 0)));
  const row = ({ slug, change, ...sides }) =>
    h(
      "tr",
      h("td.task", { title: slug }, slug),
      changeColumns(change, largest, sides.a?.taken_over + sides.b?.taken_over || 0),
      side(a, slug, sides.a),
      side(b, slug, sides.b),
    );
  const headings = [
    [h("th", "Task"), h("th.number", "B − A"), h("th", h("span.unseen", "Size of the change"))],
    ["A", "B"].map((letter) => [h("th.divided", h("b.letter", letter), "Attempts"), meanHeadings()]),
  ];
  const table = h("table.compact.paired", h("thead", h("tr", headings)), h("tbody", data.rows.map(row)));
  return [h("div.scrolls", table), pager(data)];
}

function changeColumns(change, largest, takenOver) {
  const tone = change > 0 ? "good" : change < 0 ? "bad" : "soft";
  const bar = h("span.change", { class: tone, "--share": percent(Math.abs(change) / largest / 2) });
  return [
    h("td.number.strong", { class: tone }, marked(change, takenOver, signed)),
    h("td.plot", change != null && bar),
  ];
}

function side(job, slug, results) {
  if (!results) return h("td.divided.soft", { colspan: 4 }, "No result in this job");
  const { cells, graded, errors } = results;
  const more = graded + errors - cells.length;
  const links = cells.map((it, place) =>
    cell(it, rolloutLink(job.key, it.id), { tabindex: place ? -1 : null }),
  );
  const rest = more > 0 && h("a", { href: jobLink(job.key, { search: slug }) }, `${whole(more)} more`);
  return [
    h("td.divided.attempts", h("div.cells", { "--across": Math.min(cells.length, 8) }, links), rest),
    meanColumns(results),
  ];
}
