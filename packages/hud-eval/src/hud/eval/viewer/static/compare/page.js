// Two jobs, task by task. A positive change means that B did better.
import { get, jobPath, latestOnly, poll } from "../core/api.js";
import { drawing, h } from "../core/dom.js";
import { tableKeys } from "../core/keys.js";
import { setTrail } from "../core/route.js";
import { searchBox } from "../parts/controls.js";
import { kindTabs, tasksTable } from "./tasks.js";
import { summary } from "./summary.js";

export async function show(route, signal) {
  let { params } = route;
  const load = () => get(`${jobPath(route.job)}/compare/${route.other}`, params, signal);
  const first = await load();
  const [top, tabs, body, search] = [h("div"), h("nav.tabs"), h("div"), searchBox("Search tasks", signal)];
  const parts = [drawing(top, summary), drawing(tabs, kindTabs), drawing(body, tasksTable)];
  const redraw = (data) => {
    for (const draw of parts) draw(data, params);
    search.follow(params);
  };
  const refresh = latestOnly(load, redraw);
  const isRunning = (data) => data.jobs.some((job) => job.status === "running");

  setTrail([["Comparison"]]);
  redraw(first);
  tableKeys(body, signal);
  if (isRunning(first)) poll(signal, async () => isRunning(await refresh()));
  return {
    nodes: [top, h("section.panel", { "aria-label": "Tasks" }, h("div.toolbar", tabs, search.node), body)],
    update: (next) => {
      params = next.params;
      poll(signal, async () => !(await refresh()), { first: 0 });
    },
  };
}
