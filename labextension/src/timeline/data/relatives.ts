import { NONE, originOf, rangeOf, sliceLanes } from "./types";
import type { Slice, Timeline } from "./types";

/** One launch of a CUDA graph can run hundreds of kernels. */
const MOST_ARROWS = 40;

export interface Relatives {
  /** The slices that caused this one, such as its launch, operator, modules and lines. */
  causes: Slice[];
  launch: Slice | undefined;
  arrows: [from: Slice, to: Slice][];
}

export function findRelatives(timeline: Timeline, slice: Slice): Relatives {
  const launch = inFlow(timeline, "flowOut", slice.row.flowIn[slice.index]).at(0);
  const effects = inFlow(timeline, "flowIn", slice.row.flowOut[slice.index]);
  const onHost = launch ?? slice;
  const causes = enclosing(timeline, onHost, originOf(timeline, slice));
  const line = causes.findLast(({ lane }) => lane.lightsUp);
  const arrows = effects.map((effect): [Slice, Slice] => [slice, effect]);
  if (line) arrows.push([line, onHost]);
  if (launch) arrows.push([launch, slice]);
  return { causes, launch, arrows };
}

function inFlow(timeline: Timeline, column: "flowIn" | "flowOut", flow: number): Slice[] {
  const found: Slice[] = [];
  if (flow === NONE) return found;
  for (const lane of sliceLanes(timeline)) {
    for (const row of lane.rows) {
      let index = -1;
      while (found.length < MOST_ARROWS && (index = row[column].indexOf(flow, index + 1)) >= 0) {
        found.push({ lane, row, index });
      }
    }
  }
  return found;
}

/** The slices with one of these labels that are under way in the middle of this one. */
function enclosing(timeline: Timeline, slice: Slice, labels: number[]): Slice[] {
  const [startNs, endNs] = rangeOf(slice);
  const middleNs = (startNs + endNs) / 2;
  return sliceLanes(timeline)
    .filter((lane) => lane === slice.lane || (lane.lightsUp && lane.heading === slice.lane.heading))
    .flatMap((lane) =>
      lane.rows.map((row) => ({ lane, row, index: row.spans.firstEnding(middleNs) })),
    )
    .filter(
      ({ row, index }) => row.spans.startNs[index] <= middleNs && labels.includes(row.label[index]),
    );
}
