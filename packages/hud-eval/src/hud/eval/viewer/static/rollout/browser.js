// One browser, live. The page gets only pictures of it, so it can't be taken over.
import { apiUrl } from "../core/api.js";
import { h, panel } from "../core/dom.js";
import { sentence } from "../parts/notice.js";

const RETRY_MILLISECONDS = 2000;

export function browserPanel(path, name) {
  const [canvas, status] = [h("canvas", { role: "img", "aria-label": name }), h("span.status", "connecting")];
  const [screen, problem] = [h("div.desktop.page", canvas), h("p.notes", { role: "status", hidden: true })];
  const node = panel("Live page", status, screen, problem);
  let socket = null;
  let endedAt = -Infinity;
  let drawn = Promise.resolve();

  const draw = async (file) => {
    const picture = await createImageBitmap(file);
    Object.assign(canvas, { width: picture.width, height: picture.height });
    canvas.getContext("2d").drawImage(picture, 0, 0);
    screen.style.setProperty("--shape", `${picture.width} / ${picture.height}`);
    picture.close();
    Object.assign(status, { textContent: "view only", className: "status running" });
    problem.hidden = true;
  };
  const connect = () => {
    socket = new WebSocket(`ws://${location.host}${apiUrl(`${path}/page`, { name })}`);
    socket.addEventListener("message", ({ data }) => (drawn = drawn.then(() => draw(data)).catch(() => {})));
    socket.addEventListener("close", ({ reason }) => {
      [socket, endedAt] = [null, performance.now()];
      Object.assign(status, { textContent: "not connected", className: "status" });
      Object.assign(problem, { textContent: reason && sentence(reason), hidden: !reason });
    });
  };
  return {
    node,
    follow: () => !socket && performance.now() - endedAt > RETRY_MILLISECONDS && connect(),
    close: () => {
      socket?.close();
      node.remove();
    },
  };
}
