// Controls whose state is a parameter of the address.
import { h } from "../core/dom.js";
import { whole } from "../core/format.js";
import { linkWith } from "../core/route.js";

export function searchBox(placeholder, signal) {
  let timer;
  const apply = () => {
    clearTimeout(timer);
    if (!signal.aborted) location.replace(linkWith({ search: input.value || null }));
  };
  const input = h("input", {
    type: "search",
    placeholder,
    "aria-label": placeholder,
    spellcheck: "false",
    oninput: () => {
      clearTimeout(timer);
      timer = setTimeout(apply, 200);
    },
    onkeydown: (event) => {
      if (event.key === "Escape") input.value = "";
      else if (event.key !== "Enter") return;
      apply();
      input.blur();
    },
  });
  const follow = (params) => {
    if (document.activeElement !== input) input.value = params.search ?? "";
  };
  return { node: input, follow };
}

export function chooser(name, label, choices) {
  const onchange = () => location.assign(linkWith({ [name]: select.value || null }));
  const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
  const onkeydown = (event) => event.key === "Escape" && select.blur();
  const select = h("select", { "aria-label": label, onchange, onkeydown }, options);
  return { node: select, follow: (params) => (select.value = params[name] ?? "") };
}

export function pager({ page, pages }) {
  if (pages < 2) return null;
  const to = (number, text, rel) =>
    number < 1 || number > pages || number === page
      ? h("span.button.off", text)
      : h("a.button", { href: linkWith({ page: number }), rel }, text);
  return h("nav.pager", { "aria-label": "Pages" }, h("span.soft", `Page ${whole(page)} of ${whole(pages)}`), [
    to(1, "First"),
    to(page - 1, "Previous", "prev"),
    to(page + 1, "Next", "next"),
    to(pages, "Last"),
  ]);
}
