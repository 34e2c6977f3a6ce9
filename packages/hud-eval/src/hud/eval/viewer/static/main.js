// Shows the view that the address names.
import { hasToken, moduleLost } from "./core/api.js";
import { onKeys } from "./core/keys.js";
import { currentRoute, setTrail } from "./core/route.js";
import { notice, problemPage } from "./parts/notice.js";

const VIEWS = {
  jobs: () => import("./jobs/page.js"),
  job: () => import("./job/page.js"),
  rollout: () => import("./rollout/page.js"),
  compare: () => import("./compare/page.js"),
};
const root = document.getElementById("view");
let shown = null;

// A view's `show` gives its nodes. It may give `start`, to run once they are on the page, and `update`,
// to follow a change in the parameters alone. Its signal is aborted when it is left.
async function navigate() {
  const route = currentRoute();
  if (shown?.path === route.path && shown.update) return shown.update(route);
  shown?.leaving.abort();
  shown = { path: route.path, leaving: new AbortController() };
  const mine = shown;
  const { signal } = mine.leaving;
  root.setAttribute("aria-busy", "true");
  const view = await load(route, signal);
  if (signal.aborted) return;
  mine.update = view.update;
  root.replaceChildren(...view.nodes);
  root.removeAttribute("aria-busy");
  root.focus({ preventScroll: true });
  scrollTo(0, 0);
  view.start?.();
}

async function load(route, signal) {
  if (!hasToken) return { nodes: [problemPage({ status: 401 })] };
  if (!route.view) return { nodes: [notice("No such page", "This link leads nowhere in the viewer.")] };
  try {
    return await (await VIEWS[route.view]().catch(moduleLost)).show(route, signal);
  } catch (error) {
    if (!signal.aborted) setTrail([["Problem"]]);
    return { nodes: [problemPage(error)] };
  }
}

const keys = document.getElementById("keys");
keys.querySelector("button").addEventListener("click", () => keys.close());
document.getElementById("show-keys").addEventListener("click", () => keys.showModal());
onKeys({
  "?": () => keys.showModal(),
  "/": () => root.querySelector("input[type=search]")?.focus(),
  t: () => document.getElementById("theme").click(),
  u: () => [...document.querySelectorAll("#trail a")].at(-1)?.click(),
});
addEventListener("hashchange", navigate);
navigate();
