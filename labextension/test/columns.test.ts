import assert from "node:assert/strict";
import { test } from "node:test";
import { forEachColumn } from "../src/timeline/paint/columns";
import { randomSpans } from "./support";

test("each pixel gets its exact busy share, in at most one visit, at any zoom", () => {
  const devicePixels = 200;
  for (const [seed, pixelNs] of [0.3, 1, 17, 1000, 12_345.6].entries()) {
    const spans = randomSpans(2000, seed + 1);
    const startNs = 5000.5;
    const shares = new Array<number | undefined>(devicePixels).fill(undefined);
    forEachColumn(
      spans,
      { startNs, nsPerDevicePixel: pixelNs, devicePixels },
      (x, stop, _, busy) => {
        assert(shares.slice(x, stop).every((share) => share === undefined));
        shares.fill(busy, x, stop);
      },
    );
    shares.forEach((share = 0, x) => {
      const [leftNs, rightNs] = [startNs + x * pixelNs, startNs + (x + 1) * pixelNs];
      const overlap = (i: number) =>
        Math.min(rightNs, spans.endNs[i]) - Math.max(leftNs, spans.startNs[i]);
      const busyNs = spans.startNs.reduce((sum, _, i) => sum + Math.max(0, overlap(i)), 0);
      assert(Math.abs(share - busyNs / pixelNs) < 1e-6, `pixel ${x} at ${pixelNs} ns`);
    });
  }
});

test("the index finds the longest of any run of spans", () => {
  const spans = randomSpans(77, 9);
  for (let first = 0; first < spans.length; first++) {
    for (let stop = first + 1; stop <= spans.length; stop++) {
      assert.equal(
        spans.busyNs[spans.top(first, stop)],
        Math.max(...spans.busyNs.slice(first, stop)),
      );
    }
  }
});
