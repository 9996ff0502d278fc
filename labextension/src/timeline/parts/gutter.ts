import { element, fill } from "../../dom";
import { handOverFocus } from "../input/focus";
import { canCollapse } from "../layout";
import type { Scene } from "../scene";

const TWO_LINES = 34;

/** The lanes' names, which collapse and expand them. */
export function createGutter(scene: Scene, plot: HTMLElement): HTMLElement {
  const headers = scene.timeline.lanes.map((lane, index) => {
    const header = element(canCollapse(lane) ? "button" : "div", `lane ${lane.kind}-lane`);
    fill(header, element("b", "", lane.title), " ", element("span", "dim", lane.caption));
    header.title = lane.kind === "heading" ? `Fold or unfold ${lane.title}` : lane.hint;
    if (canCollapse(lane)) header.onclick = () => scene.toggle(index);
    return header;
  });
  const arrange = () =>
    scene.boxes.forEach(({ lane, height }, index) => {
      const header = headers[index];
      if (!height) handOverFocus(header, plot);
      header.style.height = `${height}px`;
      header.hidden = !height;
      header.classList.toggle("tall", Math.round(height) >= TWO_LINES);
      if (canCollapse(lane)) header.ariaExpanded = String(!scene.collapsed.has(index));
    });
  arrange();
  scene.on(["layout"], arrange);
  const gutter = element("div", "gutter");
  for (const header of headers) gutter.append(header);
  return gutter;
}
