import { element, swatch } from "../../dom";
import { count, duration, instant, size } from "../../units";
import { labelOf, NONE, rangeOf } from "../data/types";
import type { CounterLane, Slice, Timeline } from "../data/types";

export function sliceTitle(timeline: Timeline, slice: Slice): HTMLElement {
  const { category, name } = labelOf(timeline, slice);
  return element("b", "", swatch(category.colour), name);
}

export function sliceFigures(timeline: Timeline, slice: Slice): string {
  const { lane, row, index } = slice;
  const [startNs, endNs] = rangeOf(slice);
  const kind = labelOf(timeline, slice).category.name;
  const at = `at ${instant(startNs, Math.max((endNs - startNs) / 10, startNs / 1e6))}`;
  if (row.merged[index] > 1) {
    const busy = `${duration(row.spans.busyNs[index])} of ${duration(endNs - startNs)}`;
    return `The longest of ${count(row.merged[index])} merged slices · ${busy} ${at}`;
  }
  if (lane.kind === "markers") return `${kind} ${at}`;
  const bytes = row.sizeBytes[index] === NONE ? "" : ` · ${size(row.sizeBytes[index])}`;
  return `${kind} · ${duration(endNs - startNs)} ${at}${bytes}`;
}

/** The lowest and the highest of the readings [first, stop). */
export function readings(lane: CounterLane, first: number, stop: number): string {
  const extremes = [
    lane.lowest[lane.dips.top(first, stop)],
    lane.value[lane.spans.top(first, stop)],
  ];
  return [...new Set(extremes.map((value) => reading(lane, value)))].join(" to ");
}

function reading({ unit }: CounterLane, value: number): string {
  if (unit === "bytes") return size(value);
  return unit === "percent" ? `${value}%` : `${(value / 1000).toFixed(0)} W`;
}
