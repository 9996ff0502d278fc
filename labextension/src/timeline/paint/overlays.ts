/** What is drawn over the slices: the selection, and the picked slice with its causes. */

import { rangeOf, type Range, type Slice, type Timeline } from "../data/types";
import type { Band } from "../layout";
import type { Scene } from "../scene";
import type { Viewport } from "../viewport";
import { ACCENT } from "./colours";
import type { Surface } from "./surface";

export function paintUntraced(
  surface: Surface,
  viewport: Viewport,
  timeline: Timeline,
  band: Band,
) {
  let fromNs = 0;
  for (const [startNs, endNs] of [...timeline.traced, [timeline.wallNs, timeline.wallNs]]) {
    surface.hatch(...surface.extent(viewport, [fromNs, startNs]), band);
    fromNs = endNs;
  }
}

export function paintRange(surface: Surface, viewport: Viewport, range: Range, band: Band): void {
  const { context } = surface;
  const [x, width] = surface.extent(viewport, range);
  context.fillStyle = ACCENT;
  context.globalAlpha = 0.16;
  context.fillRect(x, band.top, width, band.height);
  context.globalAlpha = 1;
  for (const edge of [x, x + width - 1]) context.fillRect(edge, band.top, 1, band.height);
}

export function paintPicked(surface: Surface, scene: Scene): void {
  const { picked, viewport } = scene;
  const { context } = surface;
  if (!picked) return;
  context.strokeStyle = context.fillStyle = surface.ink;
  for (const slice of [...picked.causes, picked]) {
    const [x, width] = surface.extent(viewport, rangeOf(slice));
    const { top, height } = bandOf(scene, slice);
    context.lineWidth = slice === picked ? 2 : 1;
    context.strokeRect(x + 0.5, top - 0.5, Math.max(width - 1, 1), height);
  }
  context.lineWidth = 1.25;
  for (const [from, to] of picked.arrows) paintArrow(surface, scene, from, to);
  context.lineWidth = 1;
}

function paintArrow({ context, width }: Surface, scene: Scene, from: Slice, to: Slice): void {
  const [source, target] = [bandOf(scene, from), bandOf(scene, to)];
  const [fromStartNs, fromEndNs] = rangeOf(from);
  const toNs = rangeOf(to)[0];
  const xOf = (ns: number) => Math.max(-4 * width, Math.min(scene.viewport.x(ns), 5 * width));
  const [fromX, toX] = [xOf(Math.max(fromStartNs, Math.min(toNs, fromEndNs))), xOf(toNs)];
  const down = source.top < target.top ? 1 : -1;
  const fromY = source.top + (down > 0 ? source.height - 1 : 0);
  const toY = target.top + (down > 0 ? 0 : target.height);
  const neckY = toY - 6 * down;
  context.beginPath();
  context.moveTo(fromX, fromY);
  context.bezierCurveTo(fromX, (fromY + neckY) / 2, toX, (fromY + neckY) / 2, toX, neckY);
  context.stroke();
  context.beginPath();
  context.moveTo(toX, toY);
  context.lineTo(toX - 3.5, neckY);
  context.lineTo(toX + 3.5, neckY);
  context.fill();
}

/** A row that is hidden is stood in for by the last that its lane shows, or by its heading. */
export function bandOf({ boxes }: Scene, { lane, row }: Slice): Band {
  const { rows, top, height } =
    boxes.findLast((box) => box.height && [lane, lane.heading].some((l) => l === box.lane)) ??
    boxes[0];
  return rows.find((band) => band.row === row) ?? rows.at(-1) ?? { top, height };
}
