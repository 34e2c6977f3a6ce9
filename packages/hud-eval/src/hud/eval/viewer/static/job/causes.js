// Errors, grouped by what went wrong.
import { h, panel } from "../core/dom.js";
import { count, whole } from "../core/format.js";
import { linkWith, rolloutLink } from "../core/route.js";

const SHOWN = 4;

export function causesPanel(key, { causes, more_causes: more }, params) {
  if (!causes.length) return null;
  const item = (cause) => {
    const isOn = params.cause === cause.cause;
    const href = linkWith({ cause: isOn ? null : cause.cause });
    const where = `in ${cause.phase} (${cause.fault}) · ${count(cause.tasks, "task")}`;
    return h(
      "li",
      h("span.tag", { class: cause.is_graded ? "warn" : "bad" }, whole(cause.runs)),
      h(
        "div",
        h("a.strong", { href, "aria-current": isOn && "true" }, cause.type),
        h("p.message", { title: cause.message }, cause.message),
        h("p.soft", where, cause.after_agent ? " · after the agent" : cause.is_graded && " · still graded"),
      ),
      h("a", { href: rolloutLink(key, cause.example, { cause: cause.cause }) }, "Example"),
    );
  };
  const rest = causes.slice(SHOWN);
  const open = rest.some((cause) => cause.cause === params.cause);
  return panel(
    "Errors by cause",
    null,
    h("ul.causes", causes.slice(0, SHOWN).map(item)),
    rest.length > 0 &&
      h(
        "details.rest",
        { open },
        h("summary", count(rest.length, "more cause")),
        h("ul.causes", rest.map(item)),
      ),
    more > 0 && h("p.notes", `${count(more, "rarer cause")} not shown.`),
  );
}
