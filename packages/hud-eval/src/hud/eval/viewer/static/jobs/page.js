// The list of jobs.
import { get, jobPath, poll } from "../core/api.js";
import { drawing, fill, h } from "../core/dom.js";
import { tableKeys } from "../core/keys.js";
import { link, setTrail } from "../core/route.js";
import { searchBox } from "../parts/controls.js";
import { jobsTable } from "./table.js";

export async function show(route, signal) {
  let [jobs, folder] = await Promise.all([get("/jobs", {}, signal), get("/folder", {}, signal)]);
  let { params } = route;
  const chosen = new Set();
  // Those that the list left out as slow to work out. They stand until newer ones come.
  const late = new Map();
  const search = searchBox("Search jobs", signal);
  const [body, comparer] = [h("section.panel.scrolls"), h("span")];

  const offerComparison = () => {
    const [b, a] = jobs.filter((job) => chosen.has(job.key));
    fill(
      comparer,
      chosen.size === 2 && a
        ? h("a.button.primary", { href: link(`/jobs/${a.key}/compare/${b.key}`) }, "Compare")
        : jobs.length > 1 && h("span.button.off", "Tick two to compare"),
    );
  };
  const choose = (key, isChosen) => {
    isChosen ? chosen.add(key) : chosen.delete(key);
    offerComparison();
  };
  const draw = drawing(body, (shown, hasAny) =>
    shown.length
      ? jobsTable(shown, chosen, choose)
      : hasAny
        ? h("p.empty", "No job matches.")
        : nothingYet(folder),
  );
  const redraw = () => {
    const needle = (params.search ?? "").trim().toLowerCase();
    const matches = (job) =>
      [job.name, job.agent, job.job_id, job.status].join("\n").toLowerCase().includes(needle);
    const shown = jobs.filter(matches).map((job) => ({ ...job, figures: job.figures ?? late.get(job.key) }));
    draw(shown, jobs.length > 0);
    search.follow(params);
    search.node.hidden = !jobs.length;
    offerComparison();
  };
  const refresh = async () => {
    let drawnAt = 0;
    for (const { key } of jobs.filter((job) => job.figures === null)) {
      late.set(key, await get(`${jobPath(key)}/figures`, {}, signal).catch(() => null));
      if (performance.now() - drawnAt < 500) continue;
      redraw();
      drawnAt = performance.now();
    }
    jobs = await get("/jobs", {}, signal);
    redraw();
    return true;
  };

  setTrail([]);
  redraw();
  tableKeys(body, signal);
  poll(signal, refresh, { first: jobs.some((job) => job.figures === null) ? 0 : 2000, every: 2000 });
  const title = h("div", h("h1", "Jobs"), h("p.facts", h("code", folder.path)));
  return {
    nodes: [h("div.heading", title, h("div.actions", search.node, comparer)), body],
    update: (next) => {
      params = next.params;
      redraw();
    },
  };
}

const nothingYet = (folder) =>
  h(
    "div.notice",
    h("h2", "No jobs yet"),
    h("p", "There are none in ", h("code", folder.path), ". Run one, and it will appear here."),
    h("div.code", "hud eval env.py agent.py:solve"),
  );
