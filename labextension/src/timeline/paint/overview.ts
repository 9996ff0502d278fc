import { sliceLanes } from "../data/types";
import type { Scene } from "../scene";
import { Viewport } from "../viewport";
import { forEachColumn } from "./columns";
import { paintUntraced } from "./overlays";
import { Surface } from "./surface";

const LIT = "#d55e00";
const LIT_HEIGHT = 5;

/** The strip that shows how busy the whole recording was, and where the matches are. */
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

    const isLit = new Uint8Array(scale.devicePixels);
    for (const { spans } of this.scene.matches?.rows.values() ?? []) {
      forEachColumn(spans, scale, (x, stop) => isLit.fill(1, x, stop));
    }
    context.fillStyle = LIT;
    isLit.forEach((lit, x) => lit && context.fillRect(x / ratio, 0, 1, LIT_HEIGHT));
  }
}
