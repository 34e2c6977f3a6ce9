// Chromium drops a new connection, even to loopback, whenever a network interface comes or goes, as one does
// with each container. A file that was lost that way is asked for again. Not a module, so that it runs first.
{
  const MOST_RELOADS = 3;
  let isReloading = false;
  const reload = () => {
    const times = JSON.parse(sessionStorage.reloads ?? "[]").filter((time) => Date.now() - time < 60_000);
    if (isReloading || times.length >= MOST_RELOADS) return;
    sessionStorage.reloads = JSON.stringify([...times, Date.now()]);
    isReloading = true;
    location.reload();
  };
  const retry = ({ target }) => {
    if (target.matches?.("script, link[rel=stylesheet]")) reload();
    if (!target.matches?.("img:not([data-retried])")) return;
    target.dataset.retried = "";
    setTimeout(() => target.setAttribute("src", target.getAttribute("src")), 200);
  };
  addEventListener("error", retry, true);
  // A browser remembers that a module failed until the page is loaded again.
  addEventListener("modulelost", reload);
}
