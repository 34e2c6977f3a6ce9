// What the agent changed in each workspace.
import { fill, h, panel } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { entriesOf, isRecord, isText, wholeText } from "../parts/values.js";

const MOST_OPEN_LINES = 400;

export function changesPanels(key, { evaluation }) {
  const changes = isRecord(evaluation?.file_changes) ? entriesOf(evaluation.file_changes) : [];
  return changes
    .filter(([, diff]) => isText(diff))
    .map(([name, diff]) => {
      const body = h(
        "div",
        h(
          "p.empty",
          diff.size ? `Loading ${bytes(diff.size)}…` : "This diff is missing from the job’s folder.",
        ),
      );
      const draw = (whole) => fill(body, whole ? files(whole) : h("p.empty", "No file was changed."));
      if (!diff.is_missing)
        wholeText(key, diff).then(draw, (error) => fill(body, h("p.empty", error.message)));
      return panel("Changes", h("code.soft", name), body);
    });
}

function files(diff) {
  let room = MOST_OPEN_LINES;
  return diff.split(/(?<=\n)(?=diff --git )/).map((part) => {
    const [first, ...rest] = part.replace(/\n$/, "").split("\n");
    if (!first.startsWith("diff --git ")) return h("p.notes", part);
    const start = rest.findIndex((line) => line.startsWith("@@"));
    const [notes, hunks] = start < 0 ? [rest, []] : [rest.slice(0, start), rest.slice(start)];
    const tally = (sign) => hunks.filter((line) => line[0] === sign).length;
    const title = [
      h("code", fileName(first)),
      h("span.good", `+${tally("+")}`),
      h("span.bad", `−${tally("-")}`),
    ];
    room -= hunks.length;
    const details = h("details.file", { open: room >= 0 }, h("summary", title));
    const shownNotes = notes
      .filter((line) => !/^(---|\+\+\+) /.test(line))
      .map((line) => row("hunk", "", "", line));
    const draw = () => details.append(h("div.diff", shownNotes, numbered(hunks)));
    details.open ? draw() : details.addEventListener("toggle", draw, { once: true });
    return details;
  });
}

// The header names the file twice, so its second half is the name, whatever spaces that holds.
function fileName(header) {
  const names = header.slice("diff --git ".length);
  return names.slice(Math.ceil(names.length / 2)).replace(/^("?)b\//, "$1");
}

function numbered(lines) {
  let [before, after] = [0, 0];
  return lines.map((line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (line[0] === "+") return row("added", "", after++, line);
    if (line[0] === "-") return row("removed", before++, "", line);
    return line[0] === " " ? row("kept", before++, after++, line) : row("hunk", "", "", line);
  });
}

const row = (kind, before, after, line) =>
  h(`div.${kind}`, h("i", String(before)), h("i", String(after)), h("span", line));
