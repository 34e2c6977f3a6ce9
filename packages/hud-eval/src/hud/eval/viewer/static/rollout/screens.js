// The screenshots as a filmstrip. A click is marked on the screen that the agent saw before it.
import { fill, h, panel } from "../core/dom.js";
import { percent, whole } from "../core/format.js";
import { imageUrl, isPoint, listOf } from "../parts/values.js";

export function screensPanel(key, onPick) {
  const frames = [];
  const [stage, strip, caption] = [h("div.stage"), h("div.filmstrip"), h("span.soft")];
  const node = panel("Screens", caption, stage, strip);
  node.hidden = true;
  let current = -1;
  let isChosen = false;

  const pick = (place) => frames[place] && onPick(frames[place].marks[0]?.step ?? frames[place].step, place);
  const addFrame = (src, step, isZoom) => {
    const place = frames.length;
    const shot = h("span.shot", h("img", { loading: "lazy", src, alt: "" }));
    const attributes = {
      type: "button",
      tabindex: -1,
      "aria-label": `The screen at step ${step}`,
      onclick: () => pick(place),
    };
    const thumb = h("button.thumb", attributes, shot, h("small", String(step)));
    frames.push({ src, step, isZoom, shot, thumb, marks: [] });
    strip.append(thumb);
  };
  const addMarks = (frame, step, points) => {
    for (const [x, y] of frame ? points : []) {
      frame.marks.push({ step, x, y });
      frame.shot.append(mark({ x, y }));
    }
  };
  const show = (place, selectedStep) => {
    const frame = frames[place];
    frames[current]?.thumb.removeAttribute("aria-current");
    frame.thumb.setAttribute("aria-current", "true");
    current = place;
    const isOneSelected = frame.marks.some((it) => it.step === selectedStep);
    const marks = frame.marks.map((it) =>
      mark(it, { class: isOneSelected && it.step !== selectedStep && "other" }, h("b", `step ${it.step}`)),
    );
    const image = h("img", { src: frame.src, alt: `The screen at step ${frame.step}` });
    const href = frame.src.startsWith("data:") ? null : frame.src;
    fill(stage, h("a.shot", { href, target: "_blank", title: "Open at full size" }, image, marks));
    strip.scrollLeft = frame.thumb.offsetLeft - (strip.clientWidth - frame.thumb.offsetWidth) / 2;
    describe();
  };
  const describe = () =>
    (caption.textContent = `${whole(current + 1)} of ${whole(frames.length)} · from step ${frames[current].step}`);

  return {
    node,
    ready: async () =>
      stage
        .querySelector("img")
        ?.decode()
        .catch(() => {}),
    find: (step, src) =>
      [...frames.keys()].find((place) => frames[place].step === step && frames[place].src === src),
    move: (by) => frames.length > 0 && pick(current + by),
    add: (steps, before, isRunning) => {
      const marksShown = frames[current]?.marks.length;
      steps.forEach((step, place) => {
        const number = before + place + 1;
        // A zoom shows a part of the screen, and points are measured on the whole.
        const [seen, isZoom] = [
          frames.findLast((frame) => !frame.isZoom),
          step.call?.arguments?.action === "zoom",
        ];
        const blocks = [...listOf(step.messages).map((it) => it?.content), ...listOf(step.result?.content)];
        for (const src of blocks.map((block) => imageUrl(key, block)).filter(Boolean))
          addFrame(src, number, isZoom);
        addMarks(seen ?? frames.at(-1), number, listOf(step.extra?.points).filter(isPoint));
      });
      if (!frames.length) return;
      node.hidden = false;
      const place = isRunning && !isChosen ? frames.length - 1 : Math.max(current, 0);
      place !== current || frames[place].marks.length !== marksShown ? show(place) : describe();
    },
    showFor: (step, place) => {
      if (!frames.length) return;
      isChosen = true;
      stage.classList.add("chosen");
      const marked = frames.findIndex((frame) => frame.marks.some((it) => it.step === step));
      show(
        place ??
          (marked >= 0
            ? marked
            : Math.max(
                0,
                frames.findLastIndex((frame) => frame.step <= step),
              )),
        step,
      );
    },
  };
}

const mark = ({ x, y }, attributes, label) =>
  h(
    "span.mark",
    { "--x": percent(x), "--y": percent(y), "data-side": x > 0.8 && "left", ...attributes },
    label,
  );
