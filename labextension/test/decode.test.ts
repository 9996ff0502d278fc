import assert from "node:assert/strict";
import { test } from "node:test";
import { labelOf, originOf, rangeOf } from "../src/timeline/data/types";
import { fixture, named } from "./support";

test("slices keep their times, sizes and causes", async () => {
  const timeline = await fixture();
  const gemm = named(timeline, "gemm");
  assert.deepEqual(rangeOf(gemm), [200_000, 500_000]);
  assert.equal(labelOf(timeline, gemm).category.name, "Kernel");
  assert.deepEqual(
    originOf(timeline, gemm).map((label) => timeline.labels[label].name),
    ["cudaLaunchKernel", "aten::mm", "Linear_0", "y = model(x)"],
  );
  assert.deepEqual([...named(timeline, "Memcpy DtoH").row.sizeBytes], [2 ** 33]);
});

test("a merged slice is only partly busy", async () => {
  const { row } = named(await fixture(), "µ 😀");
  assert.deepEqual([row.merged[0], row.spans.density(0)], [3, 0.75]);
});

test("counters keep numbers beyond 32 bits", async () => {
  const lane = (await fixture()).lanes.at(-1);
  assert(lane?.kind === "counter");
  assert.deepEqual([...lane.spans.endNs, ...lane.value], [10, 2 ** 40 + 1, 5, 2 ** 45]);
  assert.deepEqual(lane.mark, { timeNs: 2 ** 40, value: 2 ** 45, text: "peak" });
});
