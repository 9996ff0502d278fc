import { Matches, type Query } from "./data/matches";
import { findRelatives, type Relatives } from "./data/relatives";
import { asStep, elapsedIn, type Scope, type Step } from "./data/scope";
import { totalsWithin, type GroupTotals } from "./data/totals";
import { hasSlices, labelOf, rangeOf, sliceLanes } from "./data/types";
import type { Range, Slice, SliceLane, Timeline } from "./data/types";
import { bandAt, collapsedAtFirst, layOut, type LaneBox } from "./layout";
import { Viewport } from "./viewport";

export type Change =
  "view" | "layout" | "picked" | "matches" | "selection" | "data" | "flame" | "sought";

/** How far from a slice the pointer may be, so that one thinner than a pixel can be hit. */
const REACH = 4;

/** If the GPU's work lies within less than this share of the trace, the view opens on it. */
const LEAST_SHARE_OF_WORK = 0.05;

function homeOf(timeline: Timeline): Range {
  const { traced, wallNs } = timeline;
  const whole: Range = [traced.at(0)?.[0] ?? 0, traced.at(-1)?.[1] ?? wallNs];
  const rows = sliceLanes(timeline).flatMap((lane) => (lane.onGpu ? lane.rows : []));
  const startNs = Math.min(...rows.map(({ spans }) => spans.startNs[0]));
  const lengthNs = Math.max(...rows.map(({ spans }) => spans.endNs[spans.length - 1])) - startNs;
  if (!(lengthNs > 0 && lengthNs < LEAST_SHARE_OF_WORK * (whole[1] - whole[0]))) return whole;
  return [startNs - lengthNs / 10, startNs + 1.1 * lengthNs];
}

/** All that is on show. Input changes it, and the painter and the panels follow. */
export class Scene {
  readonly viewport: Viewport;
  readonly collapsed: Set<number>;
  boxes: LaneBox[];
  picked: (Slice & Relatives) | undefined;
  matches: Matches | undefined;
  /** The slice that the lanes should scroll to. */
  sought: Slice | undefined;
  showsFlame = false;
  selection: Range | undefined;
  /** The step that was clicked or selected, until the next selection. */
  private chosenStep: Step | undefined;
  /** The range being dragged, which becomes the selection on release. */
  draft: Range | undefined;
  private readonly listeners: [changes: Change[], listener: () => void][] = [];

  constructor(public timeline: Timeline) {
    const { wallNs, lanes } = timeline;
    this.viewport = new Viewport(wallNs, homeOf(timeline));
    this.collapsed = collapsedAtFirst(lanes);
    this.boxes = layOut(lanes, this.collapsed);
  }

  on(changes: Change[], listener: () => void): void {
    this.listeners.push([changes, listener]);
  }

  /** Swaps in the same lanes at more detail, and keeps the user's place. */
  refine(timeline: Timeline): void {
    const { picked } = this;
    const lane = sliceLanes(timeline).at(
      sliceLanes(this.timeline).findIndex((l) => l === picked?.lane),
    );
    this.timeline = timeline;
    this.boxes = layOut(timeline.lanes, this.collapsed);
    if (picked && lane) {
      const row = lane.rows[picked.lane.rows.indexOf(picked.row)];
      const slice = { lane, row, index: row.spans.firstStarting(rangeOf(picked)[0]) };
      // Not a new pick, which would scroll the lanes back to the slice.
      this.picked = { ...slice, ...findRelatives(timeline, slice) };
    }
    const query = this.matches?.query;
    this.light(query && "frame" in query ? undefined : query); // The frames have new numbers.
    this.emit("data");
  }

  move(change: (viewport: Viewport) => void): void {
    change(this.viewport);
    this.emit("view");
  }

  toggle(lane: number): void {
    if (!this.collapsed.delete(lane)) this.collapsed.add(lane);
    this.boxes = layOut(this.timeline.lanes, this.collapsed);
    this.emit("layout");
  }

  toggleFlame(): void {
    this.showsFlame = !this.showsFlame;
    this.emit("flame");
  }

  pick(slice: Slice | undefined): void {
    this.picked = slice && { ...slice, ...findRelatives(this.timeline, slice) };
    if (slice) this.seek(slice);
    this.emit("picked");
  }

  click(slice: Slice | undefined): void {
    if (slice?.lane.lightsUp) {
      const { keys, name } = labelOf(this.timeline, slice);
      this.light({ key: keys[0], name });
    }
    const step = slice && asStep(this.timeline, slice);
    if (step) this.narrowTo(step);
    if (slice) this.pick(slice);
    else this.clear();
  }

  light(query: Query | undefined): void {
    this.matches = query && new Matches(this.timeline, query);
    this.emit("matches");
  }

  drag(draft: Range | undefined): void {
    this.draft = draft;
    this.emit("view");
  }

  select(range: Range | undefined): void {
    const inside = (ns: number) => Math.round(Math.max(0, Math.min(ns, this.timeline.wallNs)));
    this.draft = this.chosenStep = undefined;
    this.selection = range && [inside(range[0]), inside(range[1])];
    this.pick(undefined);
    this.emit("selection");
  }

  /** Selects a slice's time. For a step, that is when its work ran, which can be much later. */
  selectSlice(slice: Slice): void {
    const step = asStep(this.timeline, slice);
    this.select(this.timeOf(slice));
    if (step) this.narrowTo(step);
  }

  clear(): void {
    this.light(undefined);
    this.select(undefined);
  }

  /** Brings a match into view: one in the time that is shown, or else the longest. */
  reveal(): void {
    const { viewport, matches } = this;
    const near = matches?.longest([viewport.startNs, viewport.endNs]);
    if (near) this.seek(near);
    else this.goTo(matches?.longest());
  }

  /** Scrolls the lanes to a match in the time that is shown. Typing must not move the view. */
  seekMatch(): void {
    const near = this.matches?.longest([this.viewport.startNs, this.viewport.endNs]);
    if (near) this.seek(near);
  }

  /** Goes to the next or previous match. */
  step(direction: 1 | -1): void {
    const edgeNs = direction > 0 ? this.viewport.startNs : this.viewport.endNs;
    this.goTo(this.matches?.step(this.picked ?? edgeNs, direction));
  }

  /** Picks the slice, and brings it into view at a readable size. */
  goTo(slice: Slice | undefined): void {
    if (!slice) return;
    const { viewport } = this;
    const [startNs, endNs] = rangeOf(slice);
    const isInView = startNs >= viewport.startNs && endNs <= viewport.endNs;
    if (!isInView || endNs - startNs < REACH * viewport.nsPerPixel) {
      this.move(() => viewport.show([startNs, endNs], 3));
    }
    this.pick(slice);
  }

  /** Zooms to the picked slice and its launch, whose lane it expands, or else to the selection. */
  frame(): void {
    const { picked } = this;
    const host = picked && this.timeline.lanes.indexOf((picked.launch ?? picked).lane);
    if (host !== undefined && this.collapsed.has(host)) this.toggle(host);
    const times = picked
      ? [...this.timeOf(picked), ...rangeOf(picked.launch ?? picked)]
      : this.selection;
    if (times) this.move((view) => view.show([Math.min(...times), Math.max(...times)], 0.1));
  }

  sliceAt(x: number, y: number): Slice | undefined {
    const box = bandAt(this.boxes, y);
    const band = box && bandAt(box.rows, y);
    if (!band) return undefined;
    const { lane, row } = band;
    for (const reach of [0.5, REACH]) {
      const { viewport } = this;
      const [first, stop] = row.spans.touching(
        viewport.timeNs(x - reach),
        viewport.timeNs(x + reach),
      );
      if (first < stop) return { lane, row, index: row.spans.top(first, stop) };
    }
    return undefined;
  }

  get litKey(): string | undefined {
    return this.matches && "key" in this.matches.query ? this.matches.query.key : undefined;
  }

  /** What the flame graph is of, if not the whole run. */
  get scope(): Scope | undefined {
    return this.chosenStep ?? this.selection;
  }

  get totals(): GroupTotals[] {
    return this.selection ? totalsWithin(this.timeline, this.shownLanes, this.selection) : [];
  }

  /** The lanes that have a row on show, be it in a folded heading. */
  private get shownLanes(): SliceLane[] {
    const lanes = this.boxes.flatMap(({ lane, rows, height }) =>
      height && hasSlices(lane) ? [lane] : rows.map((band) => band.lane),
    );
    return [...new Set(lanes)];
  }

  private timeOf(slice: Slice): Range {
    const step = asStep(this.timeline, slice);
    return step ? elapsedIn(this.timeline, step) : rangeOf(slice);
  }

  private narrowTo(step: Step): void {
    this.chosenStep = step;
    this.light(step);
    this.emit("flame");
  }

  private seek(slice: Slice): void {
    const heading = this.timeline.lanes.findIndex((lane) => lane === slice.lane.heading);
    if (this.collapsed.has(heading)) this.toggle(heading);
    this.sought = slice;
    this.emit("sought");
  }

  private emit(change: Change): void {
    for (const [changes, listener] of this.listeners) if (changes.includes(change)) listener();
  }
}
