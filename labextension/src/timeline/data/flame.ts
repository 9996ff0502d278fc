/** The flame graph's figures. nbprof/views/timeline/flame.py builds its tree of frames. */

import { rowsOf, visitWithin, type Scope } from "./scope";
import { NONE, sliceLanes } from "./types";
import type { SliceLane, Timeline } from "./types";

/** The first frame, which holds all the others. */
export const WHOLE = 0;

export type Measure = "gpu" | "host";

export interface Bar {
  frame: number;
  depth: number;
  /** As shares of the graph's width. */
  left: number;
  width: number;
}

/** One measure of the frames, for the whole run, a range or a step. */
export class Flame {
  /** Whether slices in the scope were merged or left out, so that the times are lower bounds. */
  readonly isPartial: boolean;
  private readonly totalNs: Float64Array;
  /** The frames with any time, by parent. */
  private readonly children = new Map<number, number[]>();

  constructor(
    private readonly timeline: Timeline,
    measure: Measure,
    scope: Scope | undefined,
  ) {
    const { parent, gpuNs, hostNs } = timeline.frames;
    const stored = measure === "gpu" ? gpuNs : hostNs;
    const within = scope && timeWithin(timeline, measure, scope);
    const totalNs = (this.totalNs = within?.timesNs ?? stored.slice());
    this.isPartial = within?.isPartial ?? false;
    const belowNs = new Float64Array(parent.length);
    for (let frame = parent.length - 1; frame >= 0; frame--) {
      // A host slice already includes its calls, unless they ran on other threads.
      totalNs[frame] =
        measure === "gpu"
          ? totalNs[frame] + belowNs[frame]
          : Math.max(totalNs[frame], belowNs[frame]);
      if (!totalNs[frame] || frame === WHOLE) continue;
      belowNs[parent[frame]] += totalNs[frame];
      const siblings = this.children.get(parent[frame]);
      if (siblings) siblings.push(frame);
      else this.children.set(parent[frame], [frame]);
    }
  }

  timeNs(frame: number): number {
    return this.totalNs[frame];
  }

  /** The time of a frame's label wherever it occurs, as a module does forward and backward. */
  everywhere(frame: number): { places: number; timeNs: number } {
    const { label } = this.timeline.frames;
    const found = { places: 0, timeNs: 0 };
    // The list grows as it is read. It stops at the label, so that recursion counts once.
    const pending = [WHOLE];
    for (const at of pending) {
      if (label[at] === label[frame]) {
        found.places++;
        found.timeNs += this.totalNs[at];
      } else for (const child of this.children.get(at) ?? []) pending.push(child);
    }
    return found;
  }

  /** The root and its callers at full width, then what it called, longest first. */
  bars(root: number, narrowest: number): Bar[] {
    const path = [root];
    while (path[0] !== WHOLE) path.unshift(this.timeline.frames.parent[path[0]]);
    const bars = path.map((frame, depth) => ({ frame, depth, left: 0, width: 1 }));
    const rootNs = this.timeNs(root);
    // The list grows as it is read, so each level follows the last, from left to right.
    for (let at = path.length - 1; at < bars.length; at++) {
      let { left } = bars[at];
      const wide = (this.children.get(bars[at].frame) ?? [])
        .filter((frame) => this.totalNs[frame] >= narrowest * rootNs)
        .sort((a, b) => this.totalNs[b] - this.totalNs[a] || a - b);
      for (const frame of wide) {
        const width = this.totalNs[frame] / rootNs;
        bars.push({ frame, depth: bars[at].depth + 1, left, width });
        left += width;
      }
    }
    return bars;
  }
}

function timeWithin(timeline: Timeline, measure: Measure, scope: Scope) {
  const timesNs = new Float64Array(timeline.frames.parent.length);
  const lanes = sliceLanes(timeline).filter(({ onGpu }) => onGpu === (measure === "gpu"));
  // Lanes that are in no group, such as the steps, have no frames. Nor has idle time.
  const hasFrames = ({ group, counts }: SliceLane) => group && counts !== "none";
  const merged = rowsOf(lanes.filter(hasFrames)).map((each) => {
    const { frame } = each.row;
    return visitWithin(timeline, scope, each, (i, timeNs) => {
      if (frame[i] !== NONE) timesNs[frame[i]] += timeNs;
    });
  });
  // A rank that lacks lanes still has its streams, but has no steps to choose from.
  const isOfAllHosts = measure === "host" && !("step" in scope);
  const lacksLanes = isOfAllHosts && sliceLanes(timeline).some((lane) => lane.heading?.lacksLanes);
  return { timesNs, isPartial: lacksLanes || merged.includes(true) };
}
