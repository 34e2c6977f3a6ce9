// One job: its summary, its grid, and what explains them.
import { get, jobPath, latestOnly, poll } from "../core/api.js";
import { drawing, h } from "../core/dom.js";
import { setTrail } from "../core/route.js";
import { breakdownPanels } from "./breakdowns.js";
import { causesPanel } from "./causes.js";
import { gridPanel } from "./grid.js";
import { histogramPanel } from "./histogram.js";
import { phasesPanel } from "./phases.js";
import { summary } from "./summary.js";

export async function show(route, signal) {
  const path = jobPath(route.job);
  let { params } = route;
  const loadGrid = () => get(`${path}/grid`, params, signal);
  let [job, lines] = await Promise.all([get(path, {}, signal), loadGrid()]);
  let { figures } = job;

  const [top, side, grid] = [h("div"), h("aside.stack"), gridPanel(route.job, signal)];
  const [drawTop, drawSide] = [drawing(top, summary), drawing(side, explanations)];
  const redraw = () => {
    drawTop(job, figures);
    drawSide(route.job, figures, params);
  };
  const refreshGrid = latestOnly(loadGrid, (data) => grid.draw(data, params));
  // A job that has stopped may be resumed, so it is still looked at, which costs next to nothing.
  const refresh = async () => {
    const before = job;
    job = await get(path, {}, signal);
    const isSame = ["job_id", "status", "total", "missing", "reward"].every(
      (name) => job[name] === before[name],
    );
    if (figures && isSame && job.status !== "running") return true;
    await refreshGrid();
    figures = job.figures ?? (await get(`${path}/figures`, {}, signal));
    redraw();
    return true;
  };

  setTrail([[job.name]]);
  redraw();
  grid.draw(lines, params);
  poll(signal, refresh, { first: figures ? 1000 : 100 });
  return {
    nodes: [top, h("div.job", grid.node, side)],
    update: (next) => {
      params = next.params;
      redraw();
      grid.wait();
      refreshGrid().catch(grid.fail);
    },
  };
}

function explanations(key, figures, params) {
  if (!figures) return h("section.panel", h("p.empty", "Reading the rollouts…"));
  if (!figures.mean.total) return h("section.panel", h("p.empty", "No rollout has ended yet."));
  return [
    histogramPanel(figures, params),
    causesPanel(key, figures, params),
    breakdownPanels(figures, params),
    phasesPanel(figures.phases),
  ];
}
