import { button, element, fill, swatch } from "../../dom";
import { count } from "../../units";
import { sliceLanes, type Category, type Timeline } from "../data/types";
import { tracedWithin } from "../data/totals";
import { handOverFocus } from "../input/focus";
import type { Scene } from "../scene";

export function createToolbar(
  scene: Scene,
  plot: HTMLElement,
): { node: HTMLElement; search: HTMLInputElement } {
  const search = element("input");
  Object.assign(search, {
    type: "search",
    placeholder: "Search",
    ariaLabel: "Search the timeline",
  });
  search.oninput = () => scene.light(search.value ? { text: search.value } : undefined);
  const found = element("span", "found dim");
  const legend = element("div", "legend", ...legendOf(scene.timeline));
  const steps = [
    button("‹", "Previous match (Shift+N)", () => scene.step(-1)),
    button("›", "Next match (N)", () => scene.step(1)),
  ];
  const showMatches = () => {
    const { matches } = scene;
    if (!matches || "key" in matches.query) search.value = "";
    found.textContent = matches ? `${count(matches.count)} found` : "";
    for (const step of steps) {
      if (!matches?.count) handOverFocus(step, plot);
      step.hidden = !matches?.count;
    }
  };
  showMatches();
  scene.on(["matches"], showMatches);
  scene.on(["data"], () => fill(legend, ...legendOf(scene.timeline)));

  const controls = element(
    "div",
    "controls",
    found,
    ...steps,
    search,
    button("−", "Zoom out (S)", () => scene.move((view) => view.zoom(1 / 2))),
    button("+", "Zoom in (W)", () => scene.move((view) => view.zoom(2))),
    button("Reset", "Reset the view (0)", () => scene.move((view) => view.show(view.home))),
  );
  return { node: element("div", "toolbar", legend, controls), search };
}

function legendOf(timeline: Timeline): HTMLElement[] {
  const isDrawn = new Uint8Array(timeline.labels.length);
  const categories = new Set<Category>();
  for (const { label } of sliceLanes(timeline).flatMap((lane) => lane.rows)) {
    for (let i = 0; i < label.length; i++) {
      if (!isDrawn[label[i]]) categories.add(timeline.labels[label[i]].category);
      isDrawn[label[i]] = 1;
    }
  }
  const entries = [...categories]
    .filter(({ inLegend }) => inLegend)
    .map(({ name, colour }) => element("span", "", swatch(colour), name));
  if (tracedWithin(timeline, [0, timeline.wallNs]) < timeline.wallNs) {
    entries.push(element("span", "", element("i", "swatch hatched"), "Not traced"));
  }
  return entries;
}
