import type { Range } from "../data/types";
import type { Band } from "../layout";
import type { Viewport } from "../viewport";
import { FONT } from "./colours";
import type { Scale } from "./columns";

/** A canvas with one pixel for each of the screen's, drawn on in CSS pixels. */
export class Surface {
  readonly canvas = document.createElement("canvas");
  readonly context: CanvasRenderingContext2D;
  width = 0;
  height = 0;
  ratio = 1;
  /** The page's text colour. */
  ink = "#000";

  constructor(className = "") {
    this.canvas.className = className;
    const context = this.canvas.getContext("2d");
    if (!context) throw new Error("nbprof: this browser gave no canvas to draw on");
    this.context = context;
  }

  measure(ink: string): void {
    // Not clientWidth, which is rounded: a canvas stretched by even a fraction is blurred.
    const { width, height } = getComputedStyle(this.canvas);
    this.ink = ink;
    this.ratio = devicePixelRatio;
    this.width = this.canvas.clientWidth && parseFloat(width);
    this.height = this.canvas.clientHeight && parseFloat(height);
  }

  /** Clears the canvas, whose top then shows the content at `top`. */
  begin(top = 0): void {
    const { canvas, context, ratio } = this;
    const width = Math.round(this.width * ratio);
    const height = Math.round(this.height * ratio);
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    context.setTransform(ratio, 0, 0, ratio, 0, -Math.round(top * ratio));
    context.clearRect(0, top - 1, this.width + 1, this.height + 2);
    context.font = FONT;
    context.textBaseline = "middle";
    context.imageSmoothingEnabled = false;
  }

  /** The nearest edge between two device pixels. */
  snap(position: number): number {
    return Math.round(position * this.ratio) / this.ratio;
  }

  scale({ startNs, spanNs }: Viewport): Scale {
    const devicePixels = this.canvas.width;
    return { startNs, nsPerDevicePixel: spanNs / devicePixels, devicePixels };
  }

  /** The left edge and width of a range, kept near the canvas: huge shapes draw badly. */
  extent(viewport: Viewport, range: Range): [x: number, width: number] {
    const [left, right] = range.map((ns) => Math.max(-9, Math.min(viewport.x(ns), this.width + 9)));
    return [this.snap(left), this.snap(right) - this.snap(left)];
  }

  /** Marks a rectangle as unknown. */
  hatch(x: number, width: number, { top, height }: Band): void {
    const { context } = this;
    if (width <= 0) return;
    context.save();
    context.beginPath();
    context.rect(x, top, width, height);
    context.clip();
    context.beginPath();
    for (let at = x - height; at < x + width; at += 8) {
      context.moveTo(at, top + height);
      context.lineTo(at + height, top);
    }
    context.strokeStyle = "rgba(128, 128, 128, 0.4)";
    context.stroke();
    context.restore();
  }
}
