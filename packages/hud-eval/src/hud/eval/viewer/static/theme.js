// Not a module, so that it runs before the first paint.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  // A cookie outlasts the port, which differs from one `hud view` to the next.
  const chosen = () => document.cookie.match(/\bhud-theme=(light|dark)/)?.[1];
  const follow = () => (root.dataset.theme = chosen() ?? (system.matches ? "dark" : "light"));
  follow();
  system.addEventListener("change", follow);
  addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    document.cookie = `hud-theme=${root.dataset.theme}; max-age=31536000; samesite=strict`;
  });
}
