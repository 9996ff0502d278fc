import assert from "node:assert/strict";
import { test } from "node:test";
import { Flame, WHOLE, type Measure } from "../src/timeline/data/flame";
import type { Range } from "../src/timeline/data/types";
import { fixture } from "./support";

async function microseconds(measure: Measure, range?: Range): Promise<Record<string, number>> {
  const timeline = await fixture();
  const flame = new Flame(timeline, measure, range);
  const nameOf = (frame: number) => timeline.labels[timeline.frames.label[frame]].name;
  const bars = flame.bars(WHOLE, 0).slice(1);
  return Object.fromEntries(bars.map(({ frame }) => [nameOf(frame), flame.timeNs(frame) / 1000]));
}

test("a kernel's time counts for all that called it, cut at the selection's edges", async () => {
  assert.deepEqual(await microseconds("gpu", [0, 450_000]), {
    "y = model(x)": 250,
    Linear_0: 250,
    "aten::mm": 250,
    gemm: 250,
  });
});

test("a caller's host time includes its calls once", async () => {
  assert.deepEqual(await microseconds("host", [0, 350_000]), {
    "y = model(x)": 350,
    Linear_0: 300,
    "aten::mm": 200,
    cudaLaunchKernel: 50,
  });
});

test("the saved totals equal those of the slices", async () => {
  for (const measure of ["gpu", "host"] as const) {
    assert.deepEqual(await microseconds(measure), await microseconds(measure, [0, 1e6]));
  }
});
