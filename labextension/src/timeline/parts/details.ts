/** The panel under the lanes: the picked slice, or else the totals of the selection. */

import { button, element, fill, swatch } from "../../dom";
import { atLeast, count, duration, instant, percent } from "../../units";
import type { Relatives } from "../data/relatives";
import { asStep, launchedBy, type Step } from "../data/scope";
import { tracedWithin, type GroupTotals, type LabelTotal } from "../data/totals";
import { labelOf, labelsOf, rangeOf } from "../data/types";
import type { Label, Range, Slice, Timeline } from "../data/types";
import { handOverFocus } from "../input/focus";
import type { Scene } from "../scene";
import { sliceFigures, sliceTitle } from "./describe";

const HINT =
  "Ctrl+scroll to zoom · Shift+drag to pan · drag for totals · click for the cause. " +
  "Then W and S zoom, A and D pan, ↑ and ↓ pick, and M selects.";
const TOP_LABELS = 4;
const MERGED = "No totals by name: slices here are merged.";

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
  const causes = labelsOf(timeline, slice).filter((label) => label !== own);
  const facts = element("dl");
  for (const category of new Set(causes.map((label) => label.category))) {
    const names = causes
      .filter((label) => label.category === category)
      .map((l) => cause(scene, l, slice));
    const isLaunch = slice.launch && labelOf(timeline, slice.launch).category === category;
    const term = element("dt", "dim", isLaunch ? "Launch" : category.name);
    facts.append(
      term,
      element("dd", category.nests ? "nested" : "", ...names, isLaunch && delay(slice)),
    );
  }
  const step = asStep(timeline, slice);
  if (step) facts.append(...aboutLaunches(timeline, step));
  const title = heading(scene, sliceTitle(timeline, slice), sliceFigures(timeline, slice));
  return [title, facts, element("div", "full dim", own.detail)];
}

function aboutLaunches(timeline: Timeline, step: Step): HTMLElement[] {
  const { totalNs, startNs, endNs, isMerged } = launchedBy(timeline, step);
  if (!totalNs) return [];
  const [from, to] = [startNs, endNs].map((ns) => instant(ns, (endNs - startNs) / 100));
  const work = `${atLeast(isMerged)}${duration(totalNs)} of GPU work, which ran from ${from} to ${to}`;
  return [element("dt", "dim", "Launched"), element("dd", "", work)];
}

/** Leads to the one call that caused the slice, if that is drawn, and else to all of that name. */
function cause(scene: Scene, label: Label, { causes }: Relatives): HTMLElement {
  const detail = label.detail && element("span", "dim", ` ${label.detail}`);
  const own = causes.findLast((each) => labelOf(scene.timeline, each) === label);
  const link = own && button(label.name, `Go to this ${label.name}`, () => scene.goTo(own));
  if (link) link.className = "link";
  return element("span", "cause", link ?? name(scene, label), detail);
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
  ];
  const groups = scene.totals.map((totals) => group(scene, totals, tracedNs));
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
  const { busyNs, isPartial, labels } = totals;
  // Lines are recorded even while operators are not, and then have no share of the traced time.
  const share = tracedNs && busyNs <= tracedNs ? ` (${percent(busyNs, tracedNs)})` : "";
  const busy =
    busyNs || tracedNs ? `${atLeast(isPartial)}${duration(busyNs)}${share}` : "not traced";
  const cells = labels
    ?.slice(0, TOP_LABELS)
    .flatMap((total) => [
      element("span", "name", swatch(total.label.category.colour), name(scene, total.label)),
      element("span", "dim", runs(total)),
      element("span", "", atLeast(isPartial) + duration(total.totalNs)),
    ]) ?? [element("span", "withheld dim", MERGED)];
  return element(
    "div",
    "group",
    element("b", "name", totals.group),
    element("b", "busy", busy),
    ...cells,
  );
}

function runs(total: LabelTotal): string {
  if (total.count === undefined || (total.label.undercounted && !total.count)) return "";
  return `${atLeast(total.label.undercounted)}${count(total.count)}×`;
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
  const link = button(name, `Highlight ${name}`, () => scene.light({ key: keys[0], name }));
  link.className = "link";
  return link;
}
