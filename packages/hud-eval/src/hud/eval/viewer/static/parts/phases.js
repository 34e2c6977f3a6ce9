// A rollout's phases, each in its own colour.
import { h } from "../core/dom.js";
import { duration } from "../core/format.js";

export const phaseName = (phase) => h("span.phase", { "data-phase": phase }, phase);

export function phaseBar(timings) {
  const all = timings.reduce((sum, [, seconds]) => sum + seconds, 0) || 1;
  const part = ([phase, seconds]) =>
    h("i", { "data-phase": phase, "--grow": seconds / all, title: `${phase}: ${duration(seconds)}` });
  return h("div.phases", { "aria-hidden": "true" }, timings.map(part));
}
