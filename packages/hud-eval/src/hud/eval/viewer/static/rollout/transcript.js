// The steps in order, one of which may be selected.
import { h, panel } from "../core/dom.js";
import { whole } from "../core/format.js";
import { describeStep } from "./step.js";

// `inherited` counts the first steps that are those of a branch's parent.
export function transcript(key, onPick, inherited) {
  const [list, total, foot] = [h("ol.steps"), h("span.soft"), h("p.empty")];
  const pending = new Map();
  let selected = 0;

  const item = (step, number) => {
    const { kind, title, facts, body } = describeStep(key, step, pending);
    const isOwn = number > inherited();
    const note = h("span.soft", isOwn ? facts : "from its parent");
    const head = h("header", h("span.step-number", String(number)), h("h3", title), note);
    const pick = ({ target }) =>
      onPick(number, target.matches(".picture") ? target.getAttribute("src") : null);
    return h(isOwn ? "li.step" : "li.step.inherited", { class: kind, tabindex: -1, onclick: pick }, head, body);
  };
  return {
    node: panel("Steps", total, list, foot),
    count: () => list.childElementCount,
    selected: () => selected,
    add: (steps) => {
      const before = list.childElementCount;
      // Whoever has scrolled to the end of a running rollout stays there.
      const follows = !foot.hidden && scrollY > 0 && foot.getBoundingClientRect().top < innerHeight;
      list.append(...steps.map((step, place) => item(step, before + place + 1)));
      if (follows) foot.scrollIntoView({ block: "nearest" });
    },
    setTotal: (number, isRunning) => {
      total.textContent = whole(number);
      foot.textContent = isRunning ? "Waiting for the next step…" : "It ended before its first step.";
      foot.hidden = !isRunning && number > 0;
    },
    // False if that step has not been loaded.
    select: (number, scrolls) => {
      const step = list.children[number - 1];
      if (!step) return false;
      list.children[selected - 1]?.removeAttribute("aria-current");
      step.setAttribute("aria-current", "step");
      selected = number;
      if (scrolls) {
        step.focus({ preventScroll: true });
        step.scrollIntoView({ block: "nearest" });
      }
      return true;
    },
  };
}
