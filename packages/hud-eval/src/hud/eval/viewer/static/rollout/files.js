// The logs and artifacts that a run has kept.
import { blobUrl } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { entriesOf, isRecord, isText, oneLine, picture, text } from "../parts/values.js";

// An agent's own step may have a key of this name for anything else.
export function keptFiles(given) {
  const files = isRecord(given) ? entriesOf(given) : [];
  return files.every(([, file]) => Number.isFinite(file?.size)) ? files : [];
}

export function fileItem(key, [name, file]) {
  const content = file.text ?? file.end;
  const note = file.end ? ", of which the end was kept" : isText(content) || file.base64 ? "" : ", not kept";
  const inline = typeof file.base64 === "string" && `data:application/octet-stream;base64,${file.base64}`;
  const href = file.base64?.blob ? blobUrl(key, file.base64.blob) : inline;
  return h(
    "div",
    h("h4", h("code", oneLine(name)), " ", h("span.soft", `${bytes(file.size)}${note}`)),
    file.size > 0 && isText(content) && h("div.result", text(key, content, "code", true)),
    file.base64?.is_image && picture(href),
    href && h("a", { href, download: name.split("/").at(-1) }, "Download"),
  );
}
