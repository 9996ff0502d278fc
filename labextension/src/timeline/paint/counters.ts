import type { Spans } from "../data/spans";
import type { CounterLane } from "../data/types";
import type { Band } from "../layout";
import type { Viewport } from "../viewport";
import { forEachColumn } from "./columns";
import type { Surface } from "./surface";

/**
 * Each pixel is filled up to its lowest reading, and faintly from there to its highest. The lines
 * at both levels tell a zero from no reading at all.
 */
export function paintCounter(surface: Surface, viewport: Viewport, lane: CounterLane, box: Band) {
  const { context, ratio } = surface;
  const floor = box.top + box.height - 3;
  const yOf = (value: number) =>
    surface.snap(floor - (box.height - 7) * Math.min(1, value / lane.top));
  const paintLevel = (spans: Spans, level: Float64Array, opacity: number) => {
    const area = new Path2D();
    const line = new Path2D();
    forEachColumn(spans, surface.scale(viewport), (x, stop, index) => {
      const y = yOf(level[index]);
      area.rect(x / ratio, y, (stop - x) / ratio, floor - y);
      line.rect(x / ratio, y - 1, (stop - x) / ratio, 1);
    });
    context.globalAlpha = opacity;
    context.fill(area);
    context.globalAlpha = 1;
    context.fill(line);
  };
  context.fillStyle = lane.colour;
  paintLevel(lane.spans, lane.value, 0.12);
  paintLevel(lane.dips, lane.lowest, 0.3);

  if (!lane.mark) return;
  const x = viewport.x(lane.mark.timeNs);
  if (x < 0 || x > surface.width) return;
  const isOnRight = x > surface.width / 2;
  context.fillStyle = surface.ink;
  context.beginPath();
  context.arc(x, yOf(lane.mark.value), 3, 0, 2 * Math.PI);
  context.fill();
  context.textAlign = isOnRight ? "right" : "left";
  context.fillText(lane.mark.text, x + (isOnRight ? -7 : 7), box.top + box.height / 2 + 1);
  context.textAlign = "left";
}
