import { readFileSync } from "node:fs";
import { decode } from "../src/timeline/data/decode";
import { Spans } from "../src/timeline/data/spans";
import { labelOf, sliceLanes, type Slice, type Timeline } from "../src/timeline/data/types";

/** What the Python encoder writes in tests/unit/test_timeline.py. */
export function fixture(): Promise<Timeline> {
  return decode(readFileSync("test/fixture/timeline.bin"));
}

export function slicesOf(timeline: Timeline): Slice[] {
  return sliceLanes(timeline).flatMap((lane) =>
    lane.rows.flatMap((row) => Array.from(row.label, (_, index) => ({ lane, row, index }))),
  );
}

export function named(timeline: Timeline, name: string): Slice {
  const slice = slicesOf(timeline).find((each) => labelOf(timeline, each).name === name);
  if (!slice) throw new Error(`no slice is named ${name}`);
  return slice;
}

/** Seeded. Lengths and gaps range from nothing to thousands of nanoseconds. */
export function randomSpans(count: number, seed: number): Spans {
  const next = () => Math.floor(4000 ** ((seed = (seed * 48271) % 2147483647) / 2147483647)) - 1;
  const [startNs, endNs] = [new Float64Array(count), new Float64Array(count)];
  for (let i = 0, nowNs = 0; i < count; i++) {
    startNs[i] = nowNs += next();
    endNs[i] = nowNs += next();
  }
  return new Spans(
    startNs,
    endNs,
    endNs.map((end, i) => end - startNs[i]),
  );
}
