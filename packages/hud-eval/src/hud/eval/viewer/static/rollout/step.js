// What one step says. An agent may record any fields, and those that are not known here are listed.
import { h } from "../core/dom.js";
import { bytes, count, dollars, duration, tokens } from "../core/format.js";
import { content, data, entriesOf, isEmpty, isPoint, isRecord, listOf, oneLine } from "../parts/values.js";
import { fileItem, keptFiles } from "./files.js";

const TITLES = {
  user: "Prompt",
  agent: "Agent",
  tool: "Tool",
  subagent: "Subagent",
  system: "System",
  task: "Task",
};
const UNSHOWN = ["step_id", "started_at", "ended_at", "done", "finish_reason", "stop_reason", "model"];

// `pending` holds a turn's tool calls by id, until the steps that carry them out take their place.
export function describeStep(key, step, pending) {
  const { source, messages, task_call: task, error, extra, usage, ...rest } = step;
  const { content: said, reasoning, refusal, tool_calls: calls, call, result, ...others } = rest;
  const { tools, ...notes } = isRecord(extra) ? Object.fromEntries(entriesOf(extra)) : { extra };
  const desktop = notes.taken_over;
  if (source === "system" && desktop) {
    return {
      kind: "helped",
      title: "Taken over",
      body: h("div.prose", `A person took over the desktop “${oneLine(desktop)}”.`),
    };
  }
  if (source === "system" && Array.isArray(notes.refused_connections)) {
    const lines = notes.refused_connections.map((it) =>
      h("div", h("code", oneLine(`${it?.host}:${it?.port}`)), oneLine(` (${it?.phase}): ${it?.reason}`)),
    );
    return { kind: "system", title: "Refused connections", body: h("div.prose", lines) };
  }
  const saved = source === "system" && notes.saved_files;
  if (saved?.answer_digest) {
    const kept = saved.files ? `Its answer and ${count(saved.files, "file")} (${bytes(saved.bytes)})` : "Its answer";
    const said = saved.refusal ? `It can’t be graded again: ${oneLine(saved.refusal)}` : `${kept}, for hud regrade.`;
    return { kind: "system", title: "Kept", body: h("div.prose", said) };
  }
  const files = source === "system" ? keptFiles(notes.kept_files) : [];
  if (files.length > 0) return { kind: "system", title: "Files", body: files.map((it) => fileItem(key, it)) };
  pending.get(call?.id)?.remove();
  const isMarked = (name, it) => name === "points" && Array.isArray(it) && it.every(isPoint);
  const fields = [
    ...Object.entries(others).filter(([name]) => !UNSHOWN.includes(name)),
    ...Object.entries(notes).filter(([name, it]) => !isMarked(name, it)),
  ].filter(([, it]) => !isEmpty(it));
  const seconds = (new Date(step.ended_at) - new Date(step.started_at)) / 1000;
  const facts = [
    usage && tokens(usage),
    usage?.cost_usd && dollars(usage.cost_usd),
    seconds >= 0 && duration(seconds),
  ];
  const body = [
    task && taskCall(key, task),
    listOf(messages).map((message) => [
      ![source, undefined].includes(message?.role) && h("h4", oneLine(message.role)),
      content(key, message?.content, "prose"),
    ]),
    tools != null &&
      folded(Array.isArray(tools) ? count(tools.length, "tool") : "Tools", () => data(key, tools)),
    !isEmpty(reasoning) && h("div.reasoning", data(key, reasoning, "prose")),
    !isEmpty(said) && data(key, said, "prose"),
    !isEmpty(refusal) && h("div.bad", h("h4", "Refused"), data(key, refusal, "prose")),
    listOf(calls).map((it) => pendingCall(key, it, pending)),
    !isEmpty(call?.arguments) && h("div.arguments", data(key, call.arguments)),
    result != null && toolResult(key, result),
    !isEmpty(error) && h("div.bad", data(key, error, "prose")),
    fields.length > 0 && data(key, { $hud: "dict", items: fields }),
  ];
  const kind = source === "system" && error ? "failed" : Object.hasOwn(TITLES, source) ? source : "system";
  return { kind, title: titleOf(step), facts: facts.filter(Boolean).join(" · "), body };
}

function titleOf({ source, task_call: task, call, result, error }) {
  if (task) return task.phase === "setup" ? "Setup" : task.phase === "turn" ? "Reply" : "Grading";
  if (call?.name) return [h("code", oneLine(call.name)), result?.isError && h("span.tag.bad", "failed")];
  if (source === "system" && error) return "Error";
  return Object.hasOwn(TITLES, source) ? TITLES[source] : "Step";
}

const taskCall = (key, { name, arguments: given, result }) =>
  folded(h("code", oneLine(name)), () => data(key, { arguments: given, result }));

function pendingCall(key, call, pending) {
  const node = h(
    "div",
    h("h4", "Calls ", h("code", oneLine(call?.name))),
    h("div.arguments", data(key, call?.arguments)),
  );
  if (call?.id) pending.set(call.id, node);
  return node;
}

function toolResult(key, result) {
  if (!isRecord(result) || !("content" in result)) return h("div.result", data(key, result));
  const blocks = listOf(result.content).map((block) => content(key, block, "code"));
  if (blocks.length) return h("div.result", blocks);
  return isEmpty(result.structuredContent)
    ? h("p.soft", "No output")
    : h("div.result", data(key, result.structuredContent));
}

// What is inside is made only when it is opened.
function folded(title, inside) {
  const details = h("details", h("summary", title));
  details.addEventListener("toggle", () => details.append(inside()), { once: true });
  return details;
}
