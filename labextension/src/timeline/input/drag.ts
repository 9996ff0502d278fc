/** A press that moves less than this is a click. */
const SLACK = 4;

export interface Drag {
  move(x: number): void;
  end?(): void;
  /** The browser took the gesture over, to scroll the page. */
  cancel?(): void;
}

/** `x` and `y` are in CSS pixels from the target's corner. */
export function onDrag(
  target: HTMLElement,
  begin: (x: number, event: PointerEvent) => Drag,
  click: (x: number, y: number) => void,
): void {
  let press: { x: number; y: number; event: PointerEvent; drag?: Drag } | undefined;
  target.onpointerdown = (event) => {
    if (event.button > 1) return;
    press = { x: event.offsetX, y: event.offsetY, event };
    target.setPointerCapture(event.pointerId);
  };
  target.addEventListener("pointermove", ({ offsetX }) => {
    if (!press || (!press.drag && Math.abs(offsetX - press.x) < SLACK)) return;
    press.drag ??= begin(press.x, press.event);
    press.drag.move(offsetX);
  });
  target.onpointerup = () => {
    // Where the press was: Jupyter may scroll the cell into view before the release.
    if (press?.drag) press.drag.end?.();
    else if (press) click(press.x, press.y);
    press = undefined;
  };
  target.onpointercancel = () => {
    press?.drag?.cancel?.();
    press = undefined;
  };
}
