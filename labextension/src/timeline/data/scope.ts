/** Which slices belong to a range of time, or to a step. */

import { labelOf, NONE, rangeOf, sliceLanes } from "./types";
import type { Range, Row, Slice, SliceLane, Timeline } from "./types";

/** What the host did in a step, and the GPU's work that it launched, whenever that ran. */
export interface Step {
  step: number;
  name: string;
  onHost: Range;
  /** In a job, the key of its rank's heading. */
  rank: string | undefined;
}

export type Scope = Range | Step;

/** Called with a slice and its time in the scope. For merged slices, that is a lower bound. */
export type Visit = (index: number, timeNs: number) => void;

export function asStep(timeline: Timeline, slice: Slice): Step | undefined {
  const { onGpu, heading } = slice.lane;
  const step = slice.row.step[slice.index];
  if (onGpu || step === NONE) return undefined;
  const name = [heading?.title, labelOf(timeline, slice).name].filter(Boolean).join(" · ");
  return { step, name, onHost: rangeOf(slice), rank: heading?.key };
}

/** Visits a row's slices in a scope, and says whether any that may lie in it were merged. */
export function visitWithin(
  timeline: Timeline,
  scope: Scope,
  { lane, row }: Omit<Slice, "index">,
  visit: Visit,
): boolean {
  if (!("step" in scope)) return visitRange(timeline, scope, row, visit);
  // Where the GPU lags, its idle time meanwhile is an earlier step's.
  if (lane.heading?.key !== scope.rank || lane.counts === "none") return false;
  return lane.onGpu
    ? visitLaunched(scope, row, visit)
    : visitRange(timeline, scope.onHost, row, visit);
}

export function rowsOf(lanes: SliceLane[]): Omit<Slice, "index">[] {
  return lanes.flatMap((lane) => lane.rows.map((row) => ({ lane, row })));
}

/** The GPU's work that a step launched: how much, and from its first start to its last end. */
export function launchedBy(timeline: Timeline, step: Step) {
  let [totalNs, startNs, endNs, isMerged] = [0, Infinity, -Infinity, false];
  for (const stream of streamsOf(timeline, step)) {
    const { spans } = stream.row;
    const hasMerged = visitWithin(timeline, step, stream, (index, timeNs) => {
      totalNs += timeNs;
      startNs = Math.min(startNs, spans.startNs[index]);
      endNs = Math.max(endNs, spans.endNs[index]);
    });
    isMerged ||= hasMerged;
  }
  return { totalNs, startNs, endNs, isMerged };
}

/** The time from when the GPU was free for a step's work until host and GPU had finished it. */
export function elapsedIn(timeline: Timeline, step: Step): Range {
  const { totalNs, startNs, endNs } = launchedBy(timeline, step);
  if (!totalNs) return step.onHost;
  const earlierEnds = streamsOf(timeline, step).map(
    ({ row: { spans } }) => spans.endNs.subarray(0, spans.firstStarting(startNs)).at(-1) ?? 0,
  );
  const freeNs = Math.min(startNs, Math.max(...earlierEnds));
  return [Math.max(step.onHost[0], freeNs), Math.max(step.onHost[1], endNs)];
}

function streamsOf(timeline: Timeline, { rank }: Step): Omit<Slice, "index">[] {
  return rowsOf(sliceLanes(timeline).filter((lane) => lane.onGpu && lane.heading?.key === rank));
}

/** The edges are as in `TimeRange.overlaps`, in nbprof/model/timed.py. */
function visitRange({ wallNs }: Timeline, [startNs, endNs]: Range, row: Row, visit: Visit) {
  const { spans, merged } = row;
  const [first, stop] = spans.touching(startNs, endNs + Number(endNs === wallNs));
  let isMerged = false;
  for (let i = first; i < stop; i++) {
    if (spans.startNs[i] < startNs && Math.min(spans.endNs[i], endNs) === startNs) continue;
    isMerged ||= merged[i] > 1;
    visit(i, spans.leastWithin(startNs, endNs, i));
  }
  return isMerged;
}

function visitLaunched({ step, onHost }: Step, row: Row, visit: Visit): boolean {
  let isMerged = false;
  for (let i = 0; i < row.spans.length; i++) {
    // Where the work of several steps was merged, it has no step.
    const mayBeOwn = row.step[i] === NONE && row.spans.endNs[i] > onHost[0];
    if (row.step[i] === step) visit(i, row.spans.busyNs[i]);
    if (row.step[i] === step || mayBeOwn) isMerged ||= row.merged[i] > 1;
  }
  return isMerged;
}
