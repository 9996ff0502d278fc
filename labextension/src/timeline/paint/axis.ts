import { instant } from "../../units";
import type { Viewport } from "../viewport";
import type { Surface } from "./surface";

const TICK_SPACING = 90;

export interface Tick {
  x: number;
  text: string;
}

/** At multiples of 1, 2 or 5 times a power of ten. */
export function ticksOf(viewport: Viewport): Tick[] {
  const leastNs = Math.max(1, TICK_SPACING * viewport.nsPerPixel);
  const decade = 10 ** Math.floor(Math.log10(leastNs));
  const stepNs = decade * ([1, 2, 5].find((multiple) => multiple * decade >= leastNs) ?? 10);
  const ticks = [];
  for (let n = Math.ceil(viewport.startNs / stepNs); n * stepNs <= viewport.endNs; n++) {
    ticks.push({ x: viewport.x(n * stepNs), text: instant(n * stepNs, stepNs) });
  }
  return ticks;
}

export function paintAxis(surface: Surface, ticks: Tick[]): void {
  const { context, height } = surface;
  surface.begin();
  context.fillStyle = surface.ink;
  for (const { x, text } of ticks) {
    context.globalAlpha = 0.25;
    context.fillRect(surface.snap(x), 4, 1, height);
    context.globalAlpha = 0.7;
    if (x + 6 * text.length < surface.width) context.fillText(text, x + 4, height / 2 + 1);
  }
  context.globalAlpha = 1;
}
