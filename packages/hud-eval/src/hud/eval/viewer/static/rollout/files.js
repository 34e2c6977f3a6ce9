// The logs and artifacts that a grade has kept.
import { h, panel } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { entriesOf, isRecord, isText, oneLine, text } from "../parts/values.js";

// An author's grade may have a key of this name for anything else.
export function keptFiles(evaluation) {
  const files = isRecord(evaluation?.files) ? entriesOf(evaluation.files) : [];
  return files.every(([, file]) => Number.isFinite(file?.size)) ? files : [];
}

export function filesPanel(key, { evaluation }) {
  const item = ([name, file]) => {
    const content = file.text ?? file.end;
    const note = file.end ? ", of which the end was kept" : isText(content) ? "" : ", not shown";
    return h(
      "div",
      h("h4", h("code", oneLine(name)), " ", h("span.soft", `${bytes(file.size)}${note}`)),
      file.size > 0 && isText(content) && h("div.result", text(key, content, "code", true)),
    );
  };
  const files = keptFiles(evaluation);
  return files.length > 0 && panel("Files", null, h("div.body", files.map(item)));
}
