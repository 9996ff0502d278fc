import type { Range } from "./data/types";

const SHORTEST_NS = 20;

/** The stretch of time in view, and its place on the screen. `x` is in CSS pixels. */
export class Viewport {
  startNs = 0;
  spanNs = 1;
  width = 1;

  constructor(
    private readonly wallNs: number,
    readonly home: Range,
  ) {
    this.show(home);
  }

  get endNs(): number {
    return this.startNs + this.spanNs;
  }

  get nsPerPixel(): number {
    return this.spanNs / this.width;
  }

  x(timeNs: number): number {
    return (timeNs - this.startNs) / this.nsPerPixel;
  }

  timeNs(x: number): number {
    return this.startNs + x * this.nsPerPixel;
  }

  /** `margin` is the room to leave on each side, as a share of the range. */
  show([startNs, endNs]: Range, margin = 0): void {
    this.spanNs = this.allowed((endNs - startNs) * (1 + 2 * margin));
    this.moveTo((startNs + endNs - this.spanNs) / 2);
  }

  /** The time at `x` stays where it is. A factor above 1 zooms in. */
  zoom(factor: number, x = this.width / 2): void {
    const anchorNs = this.timeNs(x);
    this.spanNs = this.allowed(this.spanNs / factor);
    this.moveTo(anchorNs - x * this.nsPerPixel);
  }

  pan(pixels: number): void {
    this.moveTo(this.startNs + pixels * this.nsPerPixel);
  }

  moveTo(startNs: number): void {
    this.startNs = Math.max(0, Math.min(startNs, this.wallNs - this.spanNs));
  }

  private allowed(spanNs: number): number {
    return Math.max(SHORTEST_NS, Math.min(spanNs, this.wallNs));
  }
}
