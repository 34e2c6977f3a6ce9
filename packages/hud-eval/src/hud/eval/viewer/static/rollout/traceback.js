// A traceback with this SDK's frames folded away, since the cause is nearly always in the others.
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { text } from "../parts/values.js";

// A frame's place and the lines indented beneath it. An exception group's lines have a margin.
const OUR_FRAMES =
  /((?:^(?: +\| )? {2}File ".*\/hud\/(?:_async|_process|agents|clients|environment|eval|graders|lifetime|protocol|sandbox|transport)\/.*\n(?:(?: +\| {5}| {4}(?! *[|+])).*\n)*)+)/m;

export function traceback(key, value) {
  if (typeof value !== "string") return text(key, value, "code");
  const part = (lines, place) => {
    if (place % 2 === 0) return lines;
    const title = `${count(lines.match(/^[ |]*File "/gm).length, "frame")} of the SDK`;
    return h("details", h("summary", title), lines);
  };
  return h("div.code.traceback", value.trimEnd().split(OUR_FRAMES).map(part));
}
