// Tasks by attempts, with the controls that filter, search and sort them.
import { drawing, fill, h } from "../core/dom.js";
import { cost, count, duration } from "../core/format.js";
import { tableKeys } from "../core/keys.js";
import { jobLink, linkWith, rolloutLink } from "../core/route.js";
import { chooser, pager, searchBox } from "../parts/controls.js";
import { sentence } from "../parts/notice.js";
import { cell, meanColumns, meanHeadings } from "../parts/rewards.js";

const KINDS = {
  "": "All rollouts",
  passed: "Full marks",
  failed: "Below full marks",
  ungraded: "Ungraded",
  errors: "With any error",
  after_agent: "Failed after the agent",
  limited: "Stopped before finishing",
  running: "Running",
  taken_over: "Taken over",
};
const ORDERS = {
  "": "In the job’s order",
  task: "By name",
  reward: "Lowest mean first",
  "-reward": "Highest mean first",
  "-spread": "Most varied first",
  "-errors": "Most errors first",
  "-time": "Slowest first",
  "-cost": "Costliest first",
};

export function gridPanel(key, signal) {
  const controls = [
    searchBox("Search tasks, prompts, answers, errors", signal),
    chooser("show", "Show", KINDS),
    chooser("sort", "Sort", ORDERS),
  ];
  const body = h("div");
  const node = h(
    "section.panel.grid",
    { "aria-label": "Tasks" },
    h(
      "div.toolbar",
      controls.map((it) => it.node),
    ),
    body,
  );
  let draw;
  const reset = () => (draw = drawing(body, (data, params) => contents(key, data, params)));
  reset();
  tableKeys(body, signal);
  return {
    node,
    wait: () => body.setAttribute("aria-busy", "true"),
    draw: (data, params) => {
      for (const control of controls) control.follow(params);
      draw(data, params);
      body.removeAttribute("aria-busy");
    },
    fail: (error) => {
      fill(body, h("p.empty", sentence(error.message)));
      body.removeAttribute("aria-busy");
      reset();
    },
  };
}

function contents(key, data, params) {
  const hasCost = data.lines.some((line) => line.usage.cost_usd != null);
  const headings = [
    [
      h("th", "Task"),
      h("th", "Attempts"),
      meanHeadings(),
      h("th.number", { title: "The mean of its rollouts" }, "Time"),
    ],
    hasCost && h("th.number", "Cost"),
  ];
  const row = (line) =>
    h(
      "tr",
      taskAndAttempts(key, line, data.batches, params),
      meanColumns({
        ...line,
        taken_over: line.cells.filter((it) => it?.taken_over && it.reward != null).length,
      }),
      h("td.number.soft", duration(line.seconds)),
      hasCost && h("td.number.soft", cost(line.usage)),
    );
  const table = h("table.compact", h("thead", h("tr", headings)), h("tbody", data.lines.map(row)));
  return [
    activeFilters(key, data.matches, params),
    data.lines.length ? h("div.scrolls", table) : h("p.empty", "No rollout matches."),
    pager(data),
  ];
}

function taskAndAttempts(key, { slug, cells, batch, group, first }, batches, params) {
  const href = (attempt) => attempt && rolloutLink(key, attempt.id, params);
  const opening = href(cells.find((it) => it?.matches));
  const notes = [
    batches > 1 && `batch ${batch}`,
    cells.length < group && `${first + 1}–${first + cells.length} of ${group}`,
  ];
  return [
    h(
      "td.task",
      { title: slug },
      opening ? h("a", { href: opening }, slug) : h("span.soft", slug),
      notes.some(Boolean) && h("small", notes.filter(Boolean).join(" · ")),
    ),
    // The arrow keys reach these, and Tab would take hundreds of presses to get past them.
    h(
      "td.attempts",
      h(
        "div.cells",
        { "--across": Math.min(cells.length, 8) },
        cells.map((it) => cell(it, href(it), { tabindex: -1 })),
      ),
    ),
  ];
}

function activeFilters(key, matches, params) {
  const { low, below, cause, template, column, value, search, show, sort } = params;
  const chip = (text, cleared) =>
    h("a.chip", { href: linkWith(cleared), "aria-label": `Remove the filter ${text}` }, text);
  const range = [low && `≥ ${low}`, below && `< ${below}`].filter(Boolean).join(" and ");
  const chips = [
    range && chip(`reward ${range}`, { low: null, below: null }),
    cause && chip("one cause of errors", { cause: null }),
    template != null && chip(`template: ${template}`, { template: null }),
    column != null && chip(`${column}: ${value}`, { column: null, value: null }),
  ].filter(Boolean);
  if (!(chips.length || search || show)) return null;
  const clear = h("a", { href: jobLink(key, { sort }) }, "Clear");
  return h(
    "div.filters",
    h("span.soft", { role: "status" }, count(matches ?? 0, "matching rollout")),
    chips,
    clear,
  );
}
