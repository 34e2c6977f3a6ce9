// A rollout's videos. Playing one selects the step that it has reached, and selecting a step goes to its start.
import { apiUrl } from "../core/api.js";
import { h, panel } from "../core/dom.js";

export function videoPanels(path, onReach) {
  const node = h("div.stack");
  const [players, starts] = [[], []];
  let [selected, isFollowing] = [0, false];

  const seek = ({ video, began }) => {
    if (selected) video.currentTime = Math.max(0, (starts[selected - 1] - began) / 1000);
  };
  const follow = ({ video, began }) => {
    const now = began + video.currentTime * 1000;
    // A millisecond may be lost in seeking, and several steps may begin within one.
    const isCurrent = Math.abs(Math.max(starts[selected - 1], began) - now) < 2;
    const number = starts.findLastIndex((start) => start <= now) + 1;
    if (isCurrent || (video.ended && starts[selected - 1] > now) || !number || number === selected) return;
    isFollowing = true;
    onReach(number);
    isFollowing = false;
  };
  return {
    node,
    show: (videos) => {
      for (const { number, name, started_at } of videos.slice(players.length)) {
        const src = apiUrl(`${path}/videos/${number}`);
        const video = h("video", { src, controls: true, preload: "metadata", "aria-label": name });
        const problem = h("p.notes", { hidden: true }, "This browser can’t play it. Its file is in the job’s folder.");
        const player = { video, began: Date.parse(started_at) };
        video.addEventListener("loadedmetadata", () => seek(player));
        video.addEventListener("timeupdate", () => follow(player));
        video.addEventListener("error", () => (problem.hidden = false));
        players.push(player);
        node.append(panel("Video", h("span.soft", name), video, problem));
      }
    },
    add: (steps) => {
      for (const step of steps) starts.push(Date.parse(step.started_at ?? step.ended_at) || starts.at(-1) || 0);
    },
    showFor: (number) => {
      selected = number;
      if (!isFollowing) players.forEach(seek);
    },
  };
}
