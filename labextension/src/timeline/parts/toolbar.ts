import { button, element, fill, swatch } from "../../dom";
import { Matches } from "../data/matches";
import { tracedWithin } from "../data/totals";
import { sliceLanes, type Category, type Slice, type Timeline } from "../data/types";
import type { Scene } from "../scene";

export function createToolbar(scene: Scene): { node: HTMLElement; search: HTMLInputElement } {
  const search = element("input");
  Object.assign(search, {
    type: "search",
    placeholder: "Search",
    ariaLabel: "Search the timeline",
  });
  search.oninput = () => {
    const text = search.value.trim();
    scene.light(text ? { text } : undefined);
    scene.seekMatch();
  };
  scene.on(["matches"], () => {
    const isSearch = scene.matches ? "text" in scene.matches.query : !search.value.trim();
    if (!isSearch) search.value = "";
  });
  const legend = element("div", "legend", ...legendOf(scene.timeline));
  scene.on(["data"], () => fill(legend, ...legendOf(scene.timeline)));

  const flame = button("Flame graph", "Flame graph: add up the time by caller (G)", () =>
    scene.toggleFlame(),
  );
  flame.hidden = scene.timeline.frames.parent.length < 2;
  flame.ariaPressed = "false";
  scene.on(["flame"], () => (flame.ariaPressed = String(scene.showsFlame)));
  const longest = button("Longest kernel", "Go to the longest kernel", () =>
    scene.goTo(longestKernel(scene.timeline)),
  );
  longest.hidden = !sliceLanes(scene.timeline).some(({ onGpu, rows }) => onGpu && rows.length);
  const controls = element(
    "div",
    "controls",
    longest,
    flame,
    ...lightSwitches(scene),
    search,
    button("−", "Zoom out (S)", () => scene.move((view) => view.zoom(1 / 2))),
    button("+", "Zoom in (W)", () => scene.move((view) => view.zoom(2))),
    button("Reset", "Reset the view (0)", () => scene.move((view) => view.show(view.home))),
  );
  return { node: element("div", "toolbar", legend, controls), search };
}

function longestKernel(timeline: Timeline): Slice | undefined {
  return new Matches(timeline, { category: "Kernel", name: "Kernels" }).longest();
}

function lightSwitches(scene: Scene): HTMLElement[] {
  return scene.timeline.labels
    .filter(({ category }) => category.button)
    .map(({ category: { name, button: hint }, keys: [key] }) =>
      button(name, `${name}: ${hint}`, () => {
        scene.light(scene.litKey === key ? undefined : { key, name });
        scene.reveal();
      }),
    );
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
