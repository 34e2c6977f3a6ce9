// One rollout: its steps on the left, and on the right its screens and what came of it.
import { get, jobPath, poll } from "../core/api.js";
import { drawing, h, painted } from "../core/dom.js";
import { onKeys } from "../core/keys.js";
import { jobLink, linkWith, setTrail } from "../core/route.js";
import { changesPanels } from "./diff.js";
import { detailsPanel } from "./details.js";
import { familyPanel } from "./family.js";
import { heading, remarks } from "./heading.js";
import { livePanel } from "./live.js";
import { answerPanel, errorPanels, gradePanel } from "./outcome.js";
import { screensPanel } from "./screens.js";
import { transcript } from "./transcript.js";
import { videoPanels } from "./video.js";

// The first view needs only a screenful, however long the trace.
const [FIRST_STEPS, LATER_STEPS] = [20, 100];

export async function show(route, signal) {
  const key = route.job;
  const path = `${jobPath(key)}/rollouts/${route.id}`;
  const { step: linkedStep, ...filters } = route.params;
  const load = () => Promise.all([get(path, {}, signal), get(`${path}/neighbours`, filters, signal)]);
  const loadSteps = (after, count) => get(`${path}/steps`, { after, count }, signal);
  let [[run, neighbours], firstSteps] = await Promise.all([load(), loadSteps(0, FIRST_STEPS)]);

  let wanted = Number(linkedStep) || null;
  const select = (number, { scrolls = true, frame } = {}) => {
    if (!steps.select(number, scrolls)) return;
    wanted = null;
    screens.showFor(number, frame);
    videos.showFor(number);
    history.replaceState(null, "", linkWith({ page: filters.page, step: number }));
  };
  const pick = (number, src) => select(number, { scrolls: false, frame: screens.find(number, src) });
  const steps = transcript(key, pick, () => run.parent?.steps ?? 0);
  const screens = screensPanel(key, (number, frame) => select(number, { frame }));
  const videos = videoPanels(path, select);
  const live = livePanel(path, signal);
  const [top, errors, outcome, details] = [h("div"), h("div.stack"), h("div.stack"), h("div.stack")];
  // Above the steps alone, so that no remark moves a live desktop from under the pointer.
  const notes = h("div");
  const family = h("div.stack");
  const draw = {
    family: drawing(family, familyPanel),
    notes: drawing(notes, remarks),
    top: drawing(top, heading),
    errors: drawing(errors, errorPanels),
    outcome: drawing(
      outcome,
      (it) => it && [gradePanel(key, it), answerPanel(key, it), changesPanels(key, it)],
    ),
    details: drawing(details, detailsPanel),
  };
  const redraw = () => {
    const { job, siblings, steps: _, ...own } = run;
    draw.top(key, { ...own, siblings }, neighbours, filters);
    draw.notes(key, run.taken_over, run.other_tries);
    draw.errors(key, run.error, run.teardown_error);
    draw.outcome(run.state === "running" ? null : own);
    draw.details(key, own);
    if (run.state !== "running") videos.show(run.videos);
    steps.setTotal(run.steps, run.state === "running");
  };
  const add = (news) => {
    screens.add(news, steps.count(), run.state === "running");
    steps.add(news);
    videos.add(news);
    if (wanted) select(wanted);
  };
  let [isFirstRound, familyAsOf] = [true, null];
  const refresh = async () => {
    if (!isFirstRound) [run, neighbours] = await load();
    isFirstRound = false;
    redraw();
    live.refresh(run.state === "running");
    while (steps.count() < run.steps) {
      const news = await loadSteps(steps.count(), LATER_STEPS);
      if (!news.length) break;
      add(news);
      await painted();
    }
    // It reads every job, so it is asked for only at first and at the end.
    if (run.job.status !== familyAsOf) draw.family(key, run.id, await get(`${path}/family`, {}, signal));
    familyAsOf = run.job.status;
    // Its siblings and its teardown may end after it does.
    return run.job.status === "running";
  };

  setTrail([[run.job.name, jobLink(key, filters)], [run.task.slug]]);
  redraw();
  const follow = (rel) => () => top.querySelector(`a[rel=${rel}]`)?.click();
  const keys = { j: () => select(steps.selected() + 1), k: () => select(steps.selected() - 1) };
  onKeys(
    {
      ...keys,
      n: follow("next"),
      p: follow("prev"),
      ArrowRight: () => screens.move(1),
      ArrowLeft: () => screens.move(-1),
    },
    signal,
  );
  const side = h(
    "aside.stack",
    { "aria-label": "Outcome" },
    live.node,
    errors,
    videos.node,
    screens.node,
    outcome,
    family,
    details,
  );
  return {
    nodes: [top, h("div.rollout", h("div", notes, steps.node), side)],
    start: async () => {
      add(firstSteps);
      await screens.ready().then(painted);
      poll(signal, refresh, { first: 0, every: 700 });
    },
    update: (next) => {
      wanted = Number(next.params.step) || null;
      select(wanted);
    },
  };
}
