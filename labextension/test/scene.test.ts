import assert from "node:assert/strict";
import { test } from "node:test";
import { totalsWithin } from "../src/timeline/data/totals";
import { labelOf, rangeOf, sliceLanes } from "../src/timeline/data/types";
import { Scene } from "../src/timeline/scene";
import { Viewport } from "../src/timeline/viewport";
import { fixture, named, slicesOf } from "./support";

test("zooming holds the point under the pointer, and the view stays within the recording", () => {
  const view = new Viewport(1000, [0, 1000]);
  view.width = 100;
  view.zoom(4, 80);
  assert.deepEqual([view.timeNs(80), view.spanNs], [800, 250]);
  view.pan(1e6);
  assert.equal(view.endNs, 1000);
  view.zoom(1e-6);
  assert.deepEqual([view.startNs, view.endNs], [0, 1000]);
});

test("totals cut slices at the edges, and count nested time once", async () => {
  const timeline = await fixture();
  const totals = totalsWithin(timeline, sliceLanes(timeline), [100_000, 450_000]);
  assert.deepEqual(
    totals.map(({ group, busyNs }) => [group, busyNs]),
    [
      ["Your code", 350_000],
      ["Host", 250_000],
      ["GPU 0", 250_000],
    ],
  );
});

test("a line lights up itself and all that it caused", async () => {
  const scene = new Scene(await fixture());
  scene.click(named(scene.timeline, "y = model(x)"));
  const lit = [...(scene.matches?.rows ?? [])].flatMap(([row, { indices }]) =>
    Array.from(indices, (i) => scene.timeline.labels[row.label[i]].name),
  );
  assert.deepEqual(lit, ["y = model(x)", "Linear_0", "aten::mm", "cudaLaunchKernel", "gemm"]);
});

test("stepping visits every match once in each direction, ties included", async () => {
  const scene = new Scene(await fixture());
  const count = slicesOf(scene.timeline).length;
  const walk = (direction: 1 | -1) => {
    scene.light({ text: "" });
    scene.pick(undefined);
    scene.viewport.show(scene.viewport.home);
    return Array.from({ length: count }, (_, done) => {
      scene.step(direction);
      assert(scene.picked);
      assert.equal(scene.matches?.placeOf(scene.picked), direction > 0 ? done + 1 : count - done);
      return `${labelOf(scene.timeline, scene.picked).name} ${rangeOf(scene.picked)[0]}`;
    });
  };
  const forwards = walk(1);
  assert.equal(new Set(forwards).size, count);
  assert.deepEqual(walk(-1).reverse(), forwards);
});

test("more detail keeps the picked slice", async () => {
  const scene = new Scene(await fixture());
  scene.pick(named(scene.timeline, "gemm"));
  scene.refine(await fixture());
  assert.equal(scene.picked?.row, named(scene.timeline, "gemm").row);
});

test("a name that no slice bears finds the work that it caused", async () => {
  const scene = new Scene(await fixture());
  const { labels, origins } = scene.timeline;
  const { row, index } = named(scene.timeline, "gemm");
  labels.push({ ...labels[row.label[index]], name: "all_gather" });
  origins.push([labels.length - 1]);
  row.origin[index] = origins.length - 1;
  scene.light({ text: "all_gather" });
  assert.equal(scene.matches?.count, 1);
  assert.equal(scene.matches.longest()?.row, row);
});
