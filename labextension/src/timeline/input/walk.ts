/** Picking slices and selecting ranges with no pointer. */

import { rangeOf } from "../data/types";
import type { Scene } from "../scene";

const SELECTION_STEP = 0.05;

/** Picks the slice before or after the picked one, in its row. */
export function walkAlong(scene: Scene, direction: 1 | -1): void {
  const { picked } = scene;
  if (!picked) {
    walkAcross(scene, 1);
    return;
  }
  const index = picked.index + direction;
  if (index >= 0 && index < picked.row.spans.length) scene.goTo({ ...picked, index });
}

/** Picks the nearest slice in the next row up or down that has one in view, or a launch. */
export function walkAcross(scene: Scene, direction: 1 | -1): void {
  const { picked, viewport } = scene;
  if (direction < 0 && picked?.launch) {
    scene.goTo(picked.launch);
    return;
  }
  const [fromNs, toNs] = picked ? rangeOf(picked) : [viewport.startNs, viewport.endNs];
  const middleNs = (Math.max(fromNs, viewport.startNs) + Math.min(toNs, viewport.endNs)) / 2;
  const bands = scene.boxes.flatMap((box) => box.rows);
  if (direction < 0) bands.reverse();
  for (const { lane, row } of bands.slice(bands.findIndex((b) => b.row === picked?.row) + 1)) {
    const [first, stop] = row.spans.touching(viewport.startNs, viewport.endNs);
    if (first >= stop) continue;
    const index = Math.max(first, Math.min(row.spans.firstEnding(middleNs), stop - 1));
    scene.pick({ lane, row, index });
    return;
  }
}

/** Selects the picked slice's time, or else all that is in view. */
export function selectHere(scene: Scene): void {
  const { picked, viewport } = scene;
  if (picked) scene.selectSlice(picked);
  else scene.select([viewport.startNs, viewport.endNs]);
}

/** Moves the selection's end. With none, one begins at the left of the view. */
export function resizeSelection(scene: Scene, direction: 1 | -1): void {
  const { viewport } = scene;
  const [startNs, endNs] = scene.selection ?? [viewport.startNs, viewport.startNs];
  const movedNs = endNs + direction * SELECTION_STEP * viewport.spanNs;
  scene.select(movedNs > startNs + 1 ? [startNs, movedNs] : undefined);
}
