// Users' text and data, of any shape and size. The job format's `$hud` objects stand for what JSON lacks.
import { blobUrl, fetchPatiently } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, whole } from "../core/format.js";

const MOST_CHARACTERS = 1600;
const MOST_LINES = 18;
const COLOUR_CODES = /\x1b\[[\d;?]*[A-Za-z]/g;

export const isRecord = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
export const isText = (value) => typeof value === "string" || value?.$hud === "text";
const isPicture = (value) => Boolean(value?.$hud && value.is_image);
export const isPoint = (value) => Array.isArray(value) && value.length === 2 && value.every(Number.isFinite);
export const listOf = (value) => (Array.isArray(value) ? value : []);
export const isEmpty = (value) =>
  value == null || value === "" || (typeof value === "object" && !Object.keys(value).length);
export const entriesOf = (value) => (value.$hud === "dict" ? value.items : Object.entries(value));
export const oneLine = (value) => (typeof value === "string" ? value : json(value, null));

export async function wholeText(key, value) {
  if (typeof value === "string") return value;
  const response = await fetchPatiently(blobUrl(key, value.blob));
  if (!response.ok) throw new Error("the rest of this text is missing from the job’s folder");
  if (!value.is_base64) return response.text();
  return btoa(
    Array.from(new Uint8Array(await response.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""),
  );
}

function lost(what, value) {
  return h("p.soft", `This ${what} is ${value.is_damaged ? "damaged in" : "missing from"} the job’s folder.`);
}

// Long text is folded. `kind` is "prose" or "code", and `keepsEnd` shows its end and not its start.
export function text(key, value, kind = "prose", keepsEnd = false) {
  if (value.is_missing) return lost("text", value);
  const known = (value.start ?? value).replace(COLOUR_CODES, "").trimEnd();
  const shown = keepsEnd
    ? known.slice(-MOST_CHARACTERS).split("\n").slice(-MOST_LINES).join("\n")
    : known.slice(0, MOST_CHARACTERS).split("\n").slice(0, MOST_LINES).join("\n");
  if (!value.blob && known.length - shown.length < 100) return h(`div.${kind}`, known);
  const body = h(`div.${kind}`, keepsEnd ? `…${shown}` : `${shown}…`);
  const unfold = async () => {
    try {
      body.textContent = (await wholeText(key, value)).replace(COLOUR_CODES, "");
      more.remove();
    } catch (error) {
      more.textContent = error.message;
    }
  };
  const size = value.blob ? bytes(value.size) : `${whole(known.length)} characters`;
  const more = h("button.more", { type: "button", onclick: unfold }, `Show all (${size})`);
  return h("div", body, more);
}

// Text as text, a record as a list of its fields, and anything else as JSON.
export function data(key, value, kind = "code") {
  if (isText(value)) return text(key, value, kind);
  if (isPicture(value)) return picture(blobUrl(key, value.blob));
  if (!isRecord(value) || isEmpty(value) || (value.$hud ?? "dict") !== "dict")
    return text(key, json(value), "code");
  const field = ([name, member]) => [h("dt", name), h("dd", data(key, member))];
  return h("dl.fields", entriesOf(value).map(field));
}

export const picture = (src) => h("img.picture", { loading: "lazy", src, alt: "Screenshot" });

// Null unless the block is an image that can be shown.
export function imageUrl(key, block) {
  if (block?.type !== "image") return null;
  if (isPicture(block.data)) return blobUrl(key, block.data.blob);
  const isInline = typeof block.data === "string" && /^image\/(png|jpeg|webp|gif)$/.test(block.mimeType);
  return isInline ? `data:${block.mimeType};base64,${block.data}` : null;
}

export function content(key, block, kind) {
  if (block?.type === "text" && isText(block.text)) return text(key, block.text, kind);
  if (block?.data?.$hud && block.data.is_missing) return lost("image", block.data);
  return imageUrl(key, block) ? picture(imageUrl(key, block)) : data(key, block);
}

// What is short stays on one line. A null `margin` puts it all on one.
function json(value, margin = "") {
  if (value === null || typeof value !== "object") return JSON.stringify(value) ?? "null";
  if (value.$hud === "float") return value.value;
  if (value.$hud === "text") return JSON.stringify(`${value.start ?? ""}…`);
  if (value.$hud && value.$hud !== "dict") return `<${value.size ? bytes(value.size) : "bytes"}>`;
  const inner = margin === null ? null : `${margin}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Array.isArray(value)
    ? value.map((member) => json(member, inner))
    : entriesOf(value).map(([name, member]) => `${JSON.stringify(name)}: ${json(member, inner)}`);
  const flat = members.join(", ");
  if (margin === null || flat.length < 60) return open + flat + close;
  return `${open}\n${inner}${members.join(`,\n${inner}`)}\n${margin}${close}`;
}
