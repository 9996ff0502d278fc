import type { LaneBox } from "../layout";
import type { Scene } from "../scene";
import { forEachColumn } from "./columns";
import type { Surface } from "./surface";

const RADIUS = 5;

export function paintMarkers(surface: Surface, scene: Scene, box: LaneBox): void {
  const { context, ratio } = surface;
  for (const { row, top, height } of box.rows) {
    const y = top + height / 2;
    let freeFrom = -Infinity;
    context.globalAlpha = scene.matches && !scene.matches.rows.has(row) ? 0.2 : 1;
    forEachColumn(row.spans, surface.scale(scene.viewport), (deviceX, _stop, index) => {
      const x = deviceX / ratio;
      if (x < freeFrom) return;
      freeFrom = x + RADIUS / 2;
      context.fillStyle = scene.timeline.labels[row.label[index]].category.colour;
      context.beginPath();
      context.moveTo(x - RADIUS, y);
      context.lineTo(x, y - RADIUS);
      context.lineTo(x + RADIUS, y);
      context.lineTo(x, y + RADIUS);
      context.fill();
    });
  }
  context.globalAlpha = 1;
}
