/** The flame graph's figures. nbprof/views/timeline/flame.py builds its tree of frames. */

import { NONE, sliceLanes } from "./types";
import type { Range, Timeline } from "./types";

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

/** One measure of the frames, for the whole run or for a range. */
export class Flame {
  private readonly totalNs: Float64Array;
  /** The frames with any time, by parent. */
  private readonly children = new Map<number, number[]>();

  constructor(
    private readonly timeline: Timeline,
    measure: Measure,
    range: Range | undefined,
  ) {
    const { parent, gpuNs, hostNs } = timeline.frames;
    const stored = measure === "gpu" ? gpuNs : hostNs;
    const totalNs = (this.totalNs = range ? timeWithin(timeline, measure, range) : stored.slice());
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

function timeWithin(timeline: Timeline, measure: Measure, range: Range): Float64Array {
  const sumsNs = new Float64Array(timeline.frames.parent.length);
  const lanes = sliceLanes(timeline).filter(({ onGpu }) => onGpu === (measure === "gpu"));
  for (const { spans, frame } of lanes.flatMap((lane) => lane.rows)) {
    const [first, stop] = spans.touching(...range);
    for (let i = first; i < stop; i++) {
      if (frame[i] === NONE) continue;
      const isInside = i > first && i < stop - 1;
      sumsNs[frame[i]] += isInside ? spans.busyNs[i] : spans.busyWithin(...range, i, i + 1);
    }
  }
  return sumsNs;
}
