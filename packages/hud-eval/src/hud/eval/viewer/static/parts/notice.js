// A page, or a strip, that explains why there is nothing to show.
import { h } from "../core/dom.js";

export const notice = (title, ...text) =>
  h("section.notice", h("h1", title), h("p", text), h("a.button", { href: "#/" }, "All jobs"));

export const callout = (tone, ...text) => h("p.callout", { class: tone }, text);

export function problemPage({ status, message }) {
  if (status === 401) {
    const advice = [
      "Open the whole address that ",
      h("code", "hud view"),
      " printed. It changes at each start.",
    ];
    return h("section.notice", h("h1", "This link has no valid token"), h("p", advice));
  }
  const titles = { 400: "This link is wrong", 404: "Not found", 422: "This job can’t be opened" };
  if (status) return notice(titles[status] ?? "The viewer failed", sentence(message));
  return notice(
    "This page could not be loaded",
    "Is ",
    h("code", "hud view"),
    ` still running? (${message})`,
  );
}

export const sentence = (text) =>
  `${text.replace(/^[a-z]/, (letter) => letter.toUpperCase())}${text.endsWith(".") ? "" : "."}`;
