// The only way that elements are made. A string is always a text node, never markup.

// `h("a.tag.bad", { href }, "text")`. Nullish and false attributes and children are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name === "class") element.classList.add(value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((it) => it != null && it !== false);

// Replaces the children, and keeps the keyboard's place among them.
export function fill(parent, ...children) {
  const controls = () => [...parent.querySelectorAll("a, button, input, summary")];
  const place = parent.contains(document.activeElement) ? controls().indexOf(document.activeElement) : -1;
  const href = document.activeElement?.href;
  parent.replaceChildren(...present(children));
  if (place < 0) return;
  const now = controls();
  const same = now[place]?.href === href ? now[place] : now.find((it) => href && it.href === href);
  (same ?? now[place])?.focus({ preventScroll: true });
}

// Gives a function that redraws `parent` from some data, unless that is what it already shows.
export function drawing(parent, draw) {
  let last;
  return (...data) => {
    const now = JSON.stringify(data);
    if (now !== last) fill(parent, draw(...data));
    last = now;
  };
}

export const panel = (title, aside, ...body) =>
  h("section.panel", { "aria-label": title }, h("header", h("h2", title), aside), body);

export const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
