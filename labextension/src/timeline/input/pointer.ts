import type { Overview } from "../paint/overview";
import type { Scene } from "../scene";
import { onDrag, type Drag } from "./drag";
import { takeFocus } from "./focus";

const PIXELS_PER_WHEEL_LINE = 16;
/** A mouse's notch scrolls about 100 pixels and a pinch a few, so one event's effect is capped. */
const MOST_WHEEL_PIXELS = 40;

export function listenToPlot(canvas: HTMLElement, scene: Scene, scrollTop: () => number): void {
  onDrag(
    canvas,
    (x, { shiftKey, button, pointerType }) =>
      shiftKey || button === 1 || pointerType === "touch" ? panning(scene, x) : selecting(scene, x),
    (x, y) => scene.click(scene.sliceAt(x, y + scrollTop())),
  );
  canvas.ondblclick = () => scene.frame();
  listenToWheel(canvas, scene, canvas);
}

export function listenToAxis(canvas: HTMLElement, scene: Scene, plot: HTMLElement): void {
  onDrag(
    canvas,
    (x) => panning(scene, x),
    () => undefined,
  );
  listenToWheel(canvas, scene, plot);
}

/** Dragging the window moves it, dragging elsewhere draws a new one, and a click centres it. */
export function listenToOverview(overview: Overview, scene: Scene): void {
  const centre = (ns: number) => scene.move((view) => view.moveTo(ns - view.spanNs / 2));
  const begin = (fromX: number): Drag => {
    const whole = overview.viewport;
    const fromNs = whole.timeNs(fromX);
    const { startNs, endNs, spanNs } = scene.viewport;
    if (fromNs >= startNs && fromNs <= endNs && spanNs < whole.spanNs) {
      return { move: (x) => centre(startNs + spanNs / 2 + whole.timeNs(x) - fromNs) };
    }
    return { move: (x) => scene.move((view) => view.show(ordered(fromNs, whole.timeNs(x)))) };
  };
  onDrag(overview.surface.canvas, begin, (x) => centre(overview.viewport.timeNs(x)));
}

/** Plain vertical scrolling is left to the page. A trackpad's pinch arrives as Ctrl + wheel. */
function listenToWheel(canvas: HTMLElement, scene: Scene, plot: HTMLElement): void {
  const onWheel = (event: WheelEvent) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE;
    const [across, down] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      const pixels = Math.max(-MOST_WHEEL_PIXELS, Math.min(down, MOST_WHEEL_PIXELS));
      scene.move((view) => view.zoom(Math.exp(-pixels / 100), event.offsetX));
    } else if (event.shiftKey || Math.abs(across) > Math.abs(down)) {
      scene.move((view) => view.pan(across || down));
    } else return;
    event.preventDefault();
    takeFocus(plot); // Someone who has zoomed by wheel may well go on by key.
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function panning(scene: Scene, fromX: number): Drag {
  const { startNs } = scene.viewport;
  return {
    move: (x) => scene.move((view) => view.moveTo(startNs + (fromX - x) * view.nsPerPixel)),
  };
}

function selecting(scene: Scene, fromX: number): Drag {
  const { viewport } = scene;
  const fromNs = viewport.timeNs(fromX);
  return {
    move: (x) => scene.drag(ordered(fromNs, viewport.timeNs(x))),
    end: () => scene.select(scene.draft),
    cancel: () => scene.drag(undefined),
  };
}

function ordered(a: number, b: number): [number, number] {
  return a < b ? [a, b] : [b, a];
}
