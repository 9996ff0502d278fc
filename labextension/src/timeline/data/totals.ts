import type { Label, Range, Row, SliceLane, Timeline } from "./types";

export interface LabelTotal {
  label: Label;
  count: number;
  totalNs: number;
}

export interface GroupTotals {
  group: string;
  /** The time with at least one slice under way. */
  busyNs: number;
  incomplete: boolean;
  /** Longest first. */
  labels: LabelTotal[];
}

export function tracedWithin(timeline: Timeline, [startNs, endNs]: Range): number {
  const overlap = ([from, to]: Range) => Math.max(0, Math.min(to, endNs) - Math.max(from, startNs));
  return timeline.traced.reduce((sum, range) => sum + overlap(range), 0);
}

/** What each group of lanes did within a range. Slices that cross its edges are cut there. */
export function totalsWithin(timeline: Timeline, shown: SliceLane[], range: Range): GroupTotals[] {
  const lanes = shown.filter((lane) => lane.group);
  return [...new Set(lanes.map((lane) => lane.group))].map((group) => {
    const members = lanes.filter((lane) => lane.group === group);
    const rows = members.flatMap((lane) => lane.rows);
    const incomplete = members.some((lane) => lane.incomplete);
    return { group, incomplete, ...addUp(timeline, rows, range) };
  });
}

function addUp(timeline: Timeline, rows: Row[], [startNs, endNs]: Range) {
  const totals = timeline.labels.map((label) => ({ label, count: 0, totalNs: 0 }));
  const starts: number[] = [];
  const ends: number[] = [];
  for (const { spans, label, merged } of rows) {
    const [first, stop] = spans.touching(startNs, endNs);
    for (let i = first; i < stop; i++) {
      if (spans.endNs[i] === startNs && spans.startNs[i] < startNs) continue;
      const busyNs = spans.busyWithin(startNs, endNs, i, i + 1);
      const fromNs = Math.max(startNs, spans.startNs[i]);
      totals[label[i]].count += merged[i];
      totals[label[i]].totalNs += busyNs;
      starts.push(fromNs);
      ends.push(fromNs + busyNs);
    }
  }
  return {
    busyNs: unionNs(new Float64Array(starts).sort(), new Float64Array(ends).sort()),
    labels: totals.filter(({ count }) => count).sort((a, b) => b.totalNs - a.totalNs),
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
