// What can be watched of a running rollout, or why nothing can.
import { get, moduleLost } from "../core/api.js";
import { drawing, h, panel } from "../core/dom.js";
import { browserPanel } from "./browser.js";
import { sentence } from "../parts/notice.js";

export function livePanel(path, signal) {
  const [note, screens] = [h("div.stack"), h("div.stack")];
  const drawNote = drawing(note, (text) => text && panel("Live", null, h("div.body", h("p.soft", text))));
  const desktops = new Map();
  let isAsking = false;
  let isOver = false;

  const keepOnly = (names) => {
    for (const [name, desktop] of desktops) {
      if (names.includes(name)) continue;
      desktop.close();
      desktops.delete(name);
    }
  };
  const end = () => {
    isOver = true;
    keepOnly([]);
    drawNote(null);
  };
  const ask = async () => {
    const answer = await get(`${path}/live`, {}, signal);
    // noVNC is large, and most rollouts have no desktop.
    const { desktopPanel } = answer.desktops.length ? await import("./desktop.js").catch(moduleLost) : {};
    if (isOver) return;
    const names = [...answer.desktops, ...(answer.pages ?? [])];
    keepOnly(names);
    for (const name of names) {
      const make = answer.desktops.includes(name) ? desktopPanel : browserPanel;
      if (!desktops.has(name)) screens.append(desktops.set(name, make(path, name)).get(name).node);
      desktops.get(name).follow(answer.phase);
    }
    drawNote(names.length ? null : explanation(answer));
  };
  signal.addEventListener("abort", end);
  return {
    node: h("div.stack", note, screens),
    refresh: (isRunning) => {
      if (!isRunning) return end();
      if (isAsking) return;
      isAsking = true;
      // The page's own polling reports a lost server.
      ask()
        .catch(() => {})
        .finally(() => (isAsking = false));
    },
  };
}

function explanation({ problem, hosted, phase }) {
  if (problem) return sentence(problem);
  if (hosted) return "This rollout runs on a remote worker, so its desktop can’t be watched from here.";
  if (["placement", "connect"].includes(phase)) return "Its environment is starting.";
  return `It is in its ${phase} phase. Its environment has no desktop or browser to watch.`;
}
