// All that a view shows is named in the address's fragment, so every view has a link.
import { fill, h } from "./dom.js";

const PATTERNS = {
  jobs: /^\/?(jobs\/?)?$/,
  job: /^\/jobs\/(?<job>[\w.-]+)$/,
  rollout: /^\/jobs\/(?<job>[\w.-]+)\/rollouts\/(?<id>\d+)$/,
  compare: /^\/jobs\/(?<job>[\w.-]+)\/compare\/(?<other>[\w.-]+)$/,
};

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const params = Object.fromEntries(new URLSearchParams(query));
  const view = Object.keys(PATTERNS).find((name) => PATTERNS[name].test(path));
  return { view, path, params, ...(view && path.match(PATTERNS[view]).groups) };
}

export function link(path, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value != null)));
  return `#${path}${query && "?"}${query}`;
}

// This view with some parameters changed. Null removes one.
export function linkWith(changes) {
  const { path, params } = currentRoute();
  return link(path, { ...params, page: null, ...changes });
}

export const jobLink = (key, params) => link(`/jobs/${key}`, params);
export const rolloutLink = (key, id, params) => link(`/jobs/${key}/rollouts/${id}`, params);

// Each crumb below "Jobs" is [text, href], and the last has no href.
export function setTrail(crumbs) {
  const all = [["Jobs", crumbs.length ? "#/" : null], ...crumbs];
  const nodes = all.map(([text, href]) => (href ? h("a", { href }, text) : h("span", text)));
  fill(document.getElementById("trail"), nodes);
  document.title = `${all.at(-1)[0]} · hud`;
}
