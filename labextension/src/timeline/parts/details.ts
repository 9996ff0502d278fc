/** The panel under the lanes: the picked slice, or else the totals of the selection. */

import { button, element, fill, swatch } from "../../dom";
import { count, duration, instant, percent } from "../../units";
import type { Relatives } from "../data/relatives";
import { totalsWithin, tracedWithin, type GroupTotals } from "../data/totals";
import { labelOf, originOf, rangeOf } from "../data/types";
import type { Label, Range, Slice } from "../data/types";
import { handOverFocus } from "../input/focus";
import type { Scene } from "../scene";
import { sliceFigures, sliceTitle } from "./describe";

const HINT =
  "Ctrl+scroll to zoom · Shift+drag to pan · drag for totals · click for the cause. " +
  "Then W and S zoom, A and D pan, ↑ and ↓ pick, and M selects.";
const TOP_LABELS = 4;

export function createDetails(scene: Scene, plot: HTMLElement): HTMLElement {
  const node = element("div", "details");
  node.ariaLive = "polite";
  const update = () => {
    handOverFocus(node, plot);
    if (scene.picked) fill(node, ...aboutSlice(scene, scene.picked));
    else if (scene.selection) fill(node, ...aboutRange(scene, scene.selection));
    else fill(node, element("div", "dim", HINT));
  };
  update();
  scene.on(["picked", "data", "layout"], update);
  return node;
}

function aboutSlice(scene: Scene, slice: Slice & Relatives): HTMLElement[] {
  const { timeline } = scene;
  const own = labelOf(timeline, slice);
  const causes = originOf(timeline, slice)
    .map((i) => timeline.labels[i])
    .filter((label) => label !== own);
  const facts = element("dl");
  for (const category of new Set(causes.map((label) => label.category))) {
    const names = causes.filter((label) => label.category === category).map((l) => cause(scene, l));
    const isLaunch = slice.launch && labelOf(timeline, slice.launch).category === category;
    const term = element("dt", "dim", isLaunch ? "Launch" : category.name);
    facts.append(
      term,
      element("dd", category.nests ? "nested" : "", ...names, isLaunch && delay(slice)),
    );
  }
  const title = heading(scene, sliceTitle(timeline, slice), sliceFigures(timeline, slice));
  return [title, facts, element("div", "full dim", own.detail)];
}

function cause(scene: Scene, label: Label): HTMLElement {
  const detail = label.detail && element("span", "dim", ` ${label.detail}`);
  return element("span", "cause", name(scene, label), detail);
}

function delay(slice: Slice & Relatives): HTMLElement | undefined {
  const { launch } = slice;
  if (!launch || [slice, launch].some(({ row, index }) => row.merged[index] > 1)) return undefined;
  const delayNs = rangeOf(slice)[0] - rangeOf(launch)[0];
  return delayNs > 0 ? element("span", "dim", ` ${duration(delayNs)} earlier`) : undefined;
}

function aboutRange(scene: Scene, range: Range): HTMLElement[] {
  const { timeline } = scene;
  const spanNs = range[1] - range[0];
  const tracedNs = tracedWithin(timeline, range);
  const notes = [
    range.map((ns) => instant(ns, spanNs / 100)).join(" to "),
    tracedNs < spanNs && `${duration(tracedNs)} traced`,
    timeline.resolutionNs && "approximate: merged slices count under their longest's name",
  ];
  const groups = totalsWithin(timeline, scene.shownLanes, range).map((totals) =>
    group(scene, totals, tracedNs),
  );
  return [
    heading(
      scene,
      element("b", "", `${duration(spanNs)} selected`),
      notes.filter(Boolean).join(" · "),
    ),
    element("div", "groups", ...groups),
  ];
}

function group(scene: Scene, totals: GroupTotals, tracedNs: number): HTMLElement {
  const { busyNs, incomplete, labels } = totals;
  // Lines are recorded even while operators are not, and then have no share of the traced time.
  const share = tracedNs && busyNs <= tracedNs ? ` (${percent(busyNs, tracedNs)})` : "";
  const busy =
    busyNs || tracedNs ? `${incomplete ? "≥ " : ""}${duration(busyNs)}${share}` : "not traced";
  const cells = labels
    .slice(0, TOP_LABELS)
    .flatMap((total) => [
      element("span", "name", swatch(total.label.category.colour), name(scene, total.label)),
      element("span", "dim", `${count(total.count)}×`),
      element("span", "", duration(total.totalNs)),
    ]);
  return element(
    "div",
    "group",
    element("b", "name", totals.group),
    element("b", "busy", busy),
    ...cells,
  );
}

function heading(scene: Scene, title: HTMLElement, figures: string): HTMLElement {
  const zoom = button("Zoom", "Zoom to this (F)", () => scene.frame());
  const close = button("×", "Clear (Esc)", () => scene.clear());
  return element(
    "div",
    "heading",
    element("span", "", title, element("span", "dim", ` ${figures}`)),
    zoom,
    close,
  );
}

function name(scene: Scene, { name, keys }: Label): HTMLElement {
  if (!keys.length) return element("span", "", name);
  const link = button(name, `Light up ${name}`, () => scene.light({ key: keys[0], name }));
  link.className = "link";
  return link;
}
