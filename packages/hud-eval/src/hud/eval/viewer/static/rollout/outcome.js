// What came of a rollout: its errors, its grade with the tree of subscores, and its answer.
import { h, panel } from "../core/dom.js";
import { figure, percent } from "../core/format.js";
import { marked } from "../parts/rewards.js";
import { data, isEmpty, isRecord, isText, listOf, oneLine, text } from "../parts/values.js";
import { traceback } from "./traceback.js";

const SHOWN_ELSEWHERE = [
  "score",
  "reward",
  "done",
  "isError",
  "subscores",
  "content",
  "info",
  "file_changes",
];
const FAULTS = {
  agent: "the agent’s fault",
  environment: "the environment’s fault",
  infrastructure: "the infrastructure’s fault",
};

export function errorPanels(key, error, teardownError) {
  const errorPanel = (title, it) => {
    const node = panel(
      title,
      h("span.soft", `in ${it.phase} · ${FAULTS[it.fault] ?? it.fault}`, it.after_agent && " · after the agent"),
      h(
        "div.body",
        h("div", h("p.strong.bad", it.type), text(key, it.message)),
        !isEmpty(it.traceback) &&
          h("div", h("h4", "Traceback"), h("div.result", traceback(key, it.traceback))),
        !isEmpty(it.output) &&
          h(
            "div",
            h("h4", "The environment’s last output"),
            h("div.result", text(key, it.output, "code", true)),
          ),
      ),
    );
    node.classList.add("failure");
    return node;
  };
  return [error && errorPanel("Error", error), teardownError && errorPanel("Teardown error", teardownError)];
}

export function gradePanel(key, { evaluation, reward, taken_over: takenOver }) {
  if (isEmpty(evaluation)) return null;
  const { subscores, content, info } = evaluation;
  const others = Object.entries(evaluation).filter(([name]) => !SHOWN_ELSEWHERE.includes(name));
  const parts = [
    !isEmpty(content) && data(key, content, "prose"),
    listOf(subscores).length > 0 && tree(key, subscores),
    !isEmpty(info) && data(key, info),
    others.length > 0 && data(key, Object.fromEntries(others)),
  ].filter(Boolean);
  const score = h("span.strong", reward == null ? "no reward" : marked(reward, takenOver));
  return panel(
    "Grade",
    score,
    h("div.body", parts.length ? parts : h("p.soft", "The grader gave a score and no reasons.")),
  );
}

function tree(key, subscores) {
  const item = ({ name, value, weight, info, children }) => {
    const isNumber = typeof value === "number";
    const isPenalty = weight < 0;
    const line = h(
      "div.subscore",
      h("span.label", oneLine(name)),
      h(
        "span.soft",
        typeof weight === "number" &&
          weight !== 1 &&
          `${isPenalty ? "penalty " : ""}× ${Number(weight.toPrecision(3))}`,
      ),
      h("span.meter", { class: isPenalty && "penalty", "--share": percent(isNumber ? value : 0) }),
      h("span.strong.number", isNumber ? figure(value) : oneLine(value)),
    );
    return h(
      "li",
      line,
      !isEmpty(info) && h("div.reasons", data(key, info)),
      listOf(children).length > 0 && tree(key, children),
    );
  };
  return h("ul.subscores", subscores.filter(isRecord).map(item));
}

// What the eye can't see, and a grader's `==` can.
function remarkOn(answer) {
  if (answer == null) return "None was given";
  if (!isText(answer)) return "JSON, not text";
  return typeof answer === "string" && answer !== answer.trim() ? "Begins or ends with white space" : null;
}

export const answerPanel = (key, { answer }) =>
  panel(
    "Answer",
    remarkOn(answer) && h("span.soft", remarkOn(answer)),
    answer != null && h("div.body", answer === "" ? h("p.soft", "Empty text") : data(key, answer, "prose")),
  );
