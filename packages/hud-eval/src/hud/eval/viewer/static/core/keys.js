// Single-key shortcuts, which never take a key from a field, a dialog or a desktop.

const OWN_KEYS = "input:not([type=checkbox]), select, dialog, .desktop.driven";

export function onKeys(actions, signal) {
  const handle = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest(OWN_KEYS)) return;
    // An action that gives false leaves the key to the browser.
    if (Object.hasOwn(actions, event.key) && actions[event.key](event) !== false) event.preventDefault();
  };
  document.addEventListener("keydown", handle, { signal });
}

// j and k go down and up a table, the arrows along a row's attempts, and n and p through its pages.
export function tableKeys(parent, signal) {
  const row = () =>
    parent.contains(document.activeElement) ? document.activeElement.closest("tbody tr") : null;
  const linksOf = (tr) => [...(tr?.querySelectorAll("a") ?? [])];
  const column = () => Math.max(0, linksOf(row()).indexOf(document.activeElement));
  const down = (by) => {
    const rows = [...parent.querySelectorAll("tbody tr")].filter((tr) => tr.querySelector("a"));
    const links = linksOf(rows[row() ? rows.indexOf(row()) + by : 0]);
    links[Math.min(column(), links.length - 1)]?.focus();
  };
  const along = (by) => linksOf(row())[column() + by]?.focus();
  const inRow = (move, by) => () => Boolean(row()) && move(by);
  const follow = (rel) => () => parent.querySelector(`a[rel=${rel}]`)?.click();
  const arrows = {
    ArrowDown: inRow(down, 1),
    ArrowUp: inRow(down, -1),
    ArrowRight: inRow(along, 1),
    ArrowLeft: inRow(along, -1),
  };
  onKeys({ j: () => down(1), k: () => down(-1), n: follow("next"), p: follow("prev"), ...arrows }, signal);
}
