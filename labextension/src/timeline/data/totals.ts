/** The totals of a range. They equal those of `Profile.between`, or are withheld. */

import { rowsOf, visitWithin } from "./scope";
import { sliceLanes } from "./types";
import type { Label, Range, SliceLane, Timeline } from "./types";

export interface LabelTotal {
  label: Label;
  /** Undefined where slices are not runs of anything, as in idle time. */
  count: number | undefined;
  totalNs: number;
}

export interface GroupTotals {
  group: string;
  /** The time with at least one slice under way. */
  busyNs: number;
  /** Whether records are missing or slices merged, so that the times are lower bounds. */
  isPartial: boolean;
  /** Longest first. Undefined if the range has merged slices, whose names are not known. */
  labels: LabelTotal[] | undefined;
}

export function tracedWithin(timeline: Timeline, [startNs, endNs]: Range): number {
  const overlap = ([from, to]: Range) => Math.max(0, Math.min(to, endNs) - Math.max(from, startNs));
  return timeline.traced.reduce((sum, range) => sum + overlap(range), 0);
}

/** What each group did within a range, in all its lanes, if any of them is shown. */
export function totalsWithin(timeline: Timeline, shown: SliceLane[], range: Range): GroupTotals[] {
  const groups = new Set(shown.map((lane) => lane.group).filter(Boolean));
  return [...groups].map((group) => {
    const lanes = sliceLanes(timeline).filter((lane) => lane.group === group);
    return { group, ...addUp(timeline, lanes, range) };
  });
}

function addUp(timeline: Timeline, lanes: SliceLane[], range: Range): Omit<GroupTotals, "group"> {
  const totals = timeline.labels.map((label) => ({ label, count: 0, totalNs: 0 }));
  const starts: number[] = [];
  const ends: number[] = [];
  let [isMerged, busiestRowNs] = [false, 0];
  for (const { lane, row } of rowsOf(lanes)) {
    let rowNs = 0;
    const hasMerged = visitWithin(timeline, range, { lane, row }, (i, timeNs) => {
      rowNs += timeNs;
      if (row.merged[i] > 1) return;
      const fromNs = Math.max(range[0], row.spans.startNs[i]);
      const total = totals[row.label[i]];
      if (lane.counts !== "beginning" || row.spans.startNs[i] >= range[0]) {
        total.count += row.counted[i];
      }
      total.totalNs += row.timed[i] * timeNs;
      starts.push(fromNs);
      ends.push(fromNs + timeNs);
    });
    isMerged ||= hasMerged;
    busiestRowNs = Math.max(busiestRowNs, rowNs);
  }
  // Where the time within a merged slice lies is not known, so it is added up only along its row.
  const coveredNs = unionNs(new Float64Array(starts).sort(), new Float64Array(ends).sort());
  const labels = totals
    .filter(({ count, totalNs }) => count || totalNs)
    .sort((a, b) => b.totalNs - a.totalNs)
    .map((total) => (lanes[0].counts === "none" ? { ...total, count: undefined } : total));
  return {
    busyNs: Math.max(coveredNs, busiestRowNs),
    isPartial: isMerged || lanes.some((lane) => lane.incomplete),
    labels: isMerged ? undefined : labels,
  };
}

/** Sorting starts and ends apart pairs them differently, but covers the same time. */
function unionNs(starts: Float64Array, ends: Float64Array): number {
  let coveredNs = 0;
  for (let i = 0, reachedNs = -Infinity; i < starts.length; reachedNs = ends[i++]) {
    coveredNs += ends[i] - Math.max(starts[i], reachedNs);
  }
  return coveredNs;
}
