// The mean by template, by each column and by subscore, and pass@k.
import { h } from "../core/dom.js";
import { figure, whole } from "../core/format.js";
import { linkWith } from "../core/route.js";
import { intervalPlot, marked, meanColumns, meanHeadings } from "../parts/rewards.js";

const { compare } = new Intl.Collator("en", { numeric: true });
const isNumber = (label) => /^-?\d+(\.\d+)?(e[-+]?\d+)?$/.test(label);

// A collator reads 0.25 as more than 0.5, and ignores signs.
function byLabel({ label: a }, { label: b }) {
  if (isNumber(a) && isNumber(b)) return a - b;
  return isNumber(b) - isNumber(a) || compare(a, b);
}

export function breakdownPanels({ breakdowns, histogram, mean, pass_rates: rates }, params) {
  const scale = [histogram[0].low, histogram.at(-1).high];
  return [
    breakdowns.map((it) => breakdownPanel(it, scale, params)),
    rates.length > 1 && passPanel(rates, mean.taken_over),
  ];
}

function breakdownPanel({ kind, name, parts, more }, scale, params) {
  const row = (part) =>
    h(
      "tr",
      h("td.label", { title: part.label }, label(kind, name, part.label, params)),
      // One task's interval answers another question, and would look the surest in the table.
      h(
        "td.plot",
        intervalPlot(part.reward, part.tasks > 1 ? part.ci95 : null, kind === "subscore" ? [0, 1] : scale),
      ),
      meanColumns(part),
    );
  const rows = parts.toSorted(byLabel).map(row);
  return tablePanel(
    `By ${name}`,
    [h("th", { colspan: 2 }, h("h2", `By ${name}`)), meanHeadings()],
    rows,
    more,
  );
}

function label(kind, name, value, params) {
  if (kind === "subscore") return value;
  const filter = kind === "template" ? { template: value } : { column: name, value };
  const isOn = Object.entries(filter).every(([key, wanted]) => params[key] === wanted);
  const href = linkWith(isOn ? Object.fromEntries(Object.keys(filter).map((key) => [key, null])) : filter);
  return h("a", { href, "aria-current": isOn && "true" }, value || '""');
}

function passPanel(rates, takenOver) {
  const row = ({ k, rate, tasks, rate_errors_as_zero: asZero }) =>
    h(
      "tr",
      h("td.label", `pass@${k}`),
      h("td.number.strong", marked(rate, takenOver)),
      [whole(tasks), figure(asZero)].map((text) => h("td.number.soft", text)),
    );
  const headings = [
    h("th", h("h2", "Passing")),
    ["Rate", "Tasks", "Errors as 0"].map((it) => h("th.number", it)),
  ];
  return tablePanel("Passing", headings, rates.map(row), 0);
}

const tablePanel = (title, headings, rows, more) =>
  h(
    "section.panel",
    { "aria-label": title },
    h("table.compact.titled", h("thead", h("tr", headings)), h("tbody", rows)),
    more > 0 && h("p.notes", `And ${whole(more)} more, none larger.`),
  );
