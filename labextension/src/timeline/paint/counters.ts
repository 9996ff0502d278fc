import type { CounterLane } from "../data/types";
import type { Band } from "../layout";
import type { Viewport } from "../viewport";
import { forEachColumn } from "./columns";
import type { Surface } from "./surface";

/** Each pixel shows its highest reading. The line on top tells a zero from no reading at all. */
export function paintCounter(surface: Surface, viewport: Viewport, lane: CounterLane, box: Band) {
  const { context, ratio } = surface;
  const floor = box.top + box.height - 3;
  const yOf = (value: number) =>
    surface.snap(floor - (box.height - 7) * Math.min(1, value / lane.top));
  const area = new Path2D();
  const line = new Path2D();
  forEachColumn(lane.spans, surface.scale(viewport), (x, stop, index) => {
    const y = yOf(lane.value[index]);
    area.rect(x / ratio, y, (stop - x) / ratio, floor - y);
    line.rect(x / ratio, y - 1, (stop - x) / ratio, 1);
  });
  context.fillStyle = lane.colour;
  context.fill(line);
  context.globalAlpha = 0.35;
  context.fill(area);
  context.globalAlpha = 1;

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
