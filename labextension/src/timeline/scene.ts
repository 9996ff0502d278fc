import { Matches, type Query } from "./data/matches";
import { findRelatives, type Relatives } from "./data/relatives";
import { labelOf, rangeOf, sliceLanes } from "./data/types";
import type { Range, Slice, Timeline } from "./data/types";
import { bandAt, collapsedAtFirst, layOut, type LaneBox } from "./layout";
import { Viewport } from "./viewport";

export type Change = "view" | "layout" | "picked" | "matches" | "selection" | "data";

/** How far from a slice the pointer may be, so that one thinner than a pixel can be hit. */
const REACH = 4;

/** All that is on show. Input changes it, and the painter and the panels follow. */
export class Scene {
  readonly viewport: Viewport;
  readonly collapsed: Set<number>;
  boxes: LaneBox[];
  picked: (Slice & Relatives) | undefined;
  matches: Matches | undefined;
  selection: Range | undefined;
  /** The range being dragged, which becomes the selection on release. */
  draft: Range | undefined;
  private readonly listeners: [changes: Change[], listener: () => void][] = [];

  constructor(public timeline: Timeline) {
    const { traced, wallNs, lanes } = timeline;
    this.viewport = new Viewport(wallNs, [traced.at(0)?.[0] ?? 0, traced.at(-1)?.[1] ?? wallNs]);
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
    this.light(this.matches?.query);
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

  pick(slice: Slice | undefined): void {
    this.picked = slice && { ...slice, ...findRelatives(this.timeline, slice) };
    this.emit("picked");
  }

  click(slice: Slice | undefined): void {
    if (slice?.lane.lightsUp) this.light({ key: labelOf(this.timeline, slice).key });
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
    this.draft = undefined;
    this.selection = range && [inside(range[0]), inside(range[1])];
    this.pick(undefined);
    this.emit("selection");
  }

  clear(): void {
    this.light(undefined);
    this.select(undefined);
  }

  /** Picks the next or previous match, and brings it into view at a readable size. */
  step(direction: 1 | -1): void {
    const { viewport } = this;
    const edgeNs = direction > 0 ? viewport.startNs : viewport.endNs;
    const slice = this.matches?.step(this.picked ?? edgeNs, direction);
    if (!slice) return;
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
    const times = picked ? [picked, picked.launch ?? picked].flatMap(rangeOf) : this.selection;
    if (times) this.move((view) => view.show([Math.min(...times), Math.max(...times)], 0.1));
  }

  sliceAt(x: number, y: number): Slice | undefined {
    const box = bandAt(this.boxes, y);
    const row = box && bandAt(box.rows, y)?.row;
    if (!row || box.lane.kind === "counter") return undefined;
    for (const reach of [0.5, REACH]) {
      const { viewport } = this;
      const [first, stop] = row.spans.touching(
        viewport.timeNs(x - reach),
        viewport.timeNs(x + reach),
      );
      if (first < stop) return { lane: box.lane, row, index: row.spans.top(first, stop) };
    }
    return undefined;
  }

  private emit(change: Change): void {
    for (const [changes, listener] of this.listeners) if (changes.includes(change)) listener();
  }
}
