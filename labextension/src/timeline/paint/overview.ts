import { sliceLanes } from "../data/types";
import type { Scene } from "../scene";
import { Viewport } from "../viewport";
import { forEachColumn } from "./columns";
import { paintUntraced } from "./overlays";
import { Surface } from "./surface";

/** The strip that shows how busy the whole recording was. It is painted only when it changes. */
export class Overview {
  readonly surface = new Surface();

  constructor(private readonly scene: Scene) {}

  /** All that was traced, widened if need be to hold the view. */
  get viewport(): Viewport {
    const { viewport, timeline } = this.scene;
    const [startNs, endNs] = viewport.home;
    const isHome = viewport.startNs >= startNs - 1 && viewport.endNs <= endNs + 1;
    const whole = new Viewport(timeline.wallNs, isHome ? viewport.home : [0, timeline.wallNs]);
    whole.width = viewport.width;
    return whole;
  }

  paint(): void {
    const { surface, viewport } = this;
    const { timeline } = this.scene;
    const { context, height, ratio } = surface;
    surface.begin();
    paintUntraced(surface, viewport, timeline, { top: 0, height });
    const scale = surface.scale(viewport);
    const levels = new Float32Array(scale.devicePixels);
    for (const { rows, inOverview } of sliceLanes(timeline)) {
      if (!inOverview || !rows.length) continue;
      forEachColumn(rows[0].spans, scale, (x, stop, _index, busy) => {
        for (let at = x; at < stop; at++) levels[at] = Math.max(levels[at], busy, 1 / height);
      });
    }
    context.fillStyle = "rgba(128, 140, 160, 0.75)";
    levels.forEach((level, x) => context.fillRect(x / ratio, height, 1 / ratio, -level * height));
  }
}
