import type { Spans } from "../data/spans";

/** Called for device pixels [x, stop), with their top-ranked span and the share that is busy. */
export type Visit = (x: number, stop: number, index: number, busy: number) => void;

export interface Scale {
  startNs: number;
  nsPerDevicePixel: number;
  devicePixels: number;
}

/** Walks the pixel columns that hold anything, in at most one step for each. */
export function forEachColumn(spans: Spans, scale: Scale, visit: Visit): void {
  const { startNs, nsPerDevicePixel: pixelNs, devicePixels } = scale;
  let index = spans.firstEnding(startNs);
  for (let x = 0; index < spans.length;) {
    x = Math.max(x, Math.floor((spans.startNs[index] - startNs) / pixelNs));
    if (x >= devicePixels) return;
    const leftNs = startNs + x * pixelNs;
    const rightNs = leftNs + pixelNs;
    const endX = Math.floor((spans.endNs[index] - startNs) / pixelNs);
    if (spans.startNs[index] <= leftNs && endX > x) {
      visit(x, Math.min(endX, devicePixels), index, spans.density(index));
      x = endX;
    } else {
      const stop = spans.firstStarting(rightNs, index + 1);
      const busyNs = spans.busyWithin(leftNs, rightNs, index, stop);
      visit(x, x + 1, spans.top(index, stop), busyNs / pixelNs);
      index = stop - 1;
      x++;
    }
    if (spans.endNs[index] <= startNs + x * pixelNs) index++;
  }
}
