// One desktop, live. Taking over is a new connection, which the job records before it passes any input.
import RFB from "../novnc/core/rfb.js";
import { apiUrl } from "../core/api.js";
import { drawing, h, panel } from "../core/dom.js";
import { sentence } from "../parts/notice.js";

const RETRY_MILLISECONDS = 2000;

export function desktopPanel(path, name) {
  const [screen, controls, problem] = [
    h("div.desktop"),
    h("div.actions"),
    h("p.notes", { role: "status", hidden: true }),
  ];
  const question = confirmation(() => connect(true));
  const node = panel("Live desktop", controls, screen, problem, question);
  let state = "off";
  let phase, connection;
  let endedAt = -Infinity;

  const button = (selector, text, onclick, disabled) =>
    h(selector, { type: "button", onclick, disabled }, text);
  const draw = drawing(controls, (now, mayTakeOver) => [
    h(
      "span.status",
      { class: { watching: "running", driving: "helped" }[now] },
      { off: "not connected", connecting: "connecting", watching: "view only", driving: "you have control" }[
        now
      ],
    ),
    button("button", "Full screen", () => node.requestFullscreen()),
    now === "driving"
      ? button("button.primary", "Hand back", () => connect(false))
      : button("button", "Take over", () => question.showModal(), !mayTakeOver),
  ]);
  const become = (next) => {
    state = next;
    screen.classList.toggle("driven", state === "driving");
    draw(state, phase === "agent" && state === "watching");
  };
  const disconnect = () => {
    const old = connection;
    connection = null;
    old?.disconnect();
  };

  function connect(takesOver) {
    disconnect();
    become("connecting");
    const url = apiUrl(`${path}/desktop`, { name, take_over: Number(takesOver) });
    const socket = new WebSocket(`ws://${location.host}${url}`);
    socket.addEventListener("close", ({ reason }) => {
      problem.textContent = reason && sentence(reason);
      problem.hidden = !reason;
    });
    const rfb = new RFB(screen, socket);
    connection = rfb;
    Object.assign(rfb, {
      viewOnly: !takesOver,
      scaleViewport: true,
      showDotCursor: takesOver,
      background: "none",
    });
    rfb.addEventListener("connect", () => {
      const { width, height } = screen.querySelector("canvas");
      screen.style.setProperty("--shape", `${width} / ${height}`);
      rfb.scaleViewport = true;
      problem.hidden = true;
      become(takesOver ? "driving" : "watching");
      if (takesOver) rfb.focus();
    });
    rfb.addEventListener("disconnect", () => {
      if (connection !== rfb) return;
      connection = null;
      endedAt = performance.now();
      become("off");
    });
  }

  // The desktop takes every other key, Tab too.
  const leaveByKey = (event) => {
    if (!(event.shiftKey && event.key === "Escape" && state === "driving")) return;
    event.stopPropagation();
    event.preventDefault();
    document.activeElement.blur();
    connect(false);
  };
  screen.addEventListener("keydown", leaveByKey, true);
  // noVNC refits only when the window changes size.
  const fitting = new ResizeObserver(() => {
    if (connection) connection.scaleViewport = true;
  });
  fitting.observe(screen);
  return {
    node,
    follow: (newPhase) => {
      phase = newPhase;
      state === "off" && performance.now() - endedAt > RETRY_MILLISECONDS ? connect(false) : become(state);
    },
    close: () => {
      fitting.disconnect();
      disconnect();
      node.remove();
    },
  };
}

function confirmation(takeOver) {
  const agree = () => {
    dialog.close();
    takeOver();
  };
  const dialog = h(
    "dialog",
    { "aria-label": "Take over this desktop?" },
    h("h2", "Take over this desktop?"),
    h("p", "The rollout will be marked for good, since its reward will no longer measure the agent alone."),
    h("p.soft", "The agent is not paused. ", h("kbd", "Shift"), " ", h("kbd", "Esc"), " hands it back."),
    h(
      "div.actions",
      h("button", { type: "button", onclick: () => dialog.close() }, "Keep watching"),
      h("button.primary", { type: "button", onclick: agree }, "Take over"),
    ),
  );
  return dialog;
}
