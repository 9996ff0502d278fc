import type { Scene } from "../scene";

const ZOOM_STEP = 1.5;
const PAN_STEP = 0.15;

export interface KeyTargets {
  plot: HTMLElement;
  search: HTMLInputElement;
  /** Where the pointer is over the plot, if it is. */
  pointerX: () => number | undefined;
}

/**
 * Takes only the keys that it uses, and only while the timeline has the focus. It listens on the
 * window to come before Jupyter, for which A adds a cell and D, D deletes one.
 */
export function listenToKeys(scene: Scene, targets: KeyTargets, signal: AbortSignal): void {
  const { plot, search } = targets;
  const actions = actionsOf(scene, targets);
  const onKey = (event: KeyboardEvent) => {
    const [target] = event.composedPath();
    if (target === search) {
      if (event.key === "Enter") scene.step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") plot.focus();
    } else {
      const isOurs = target instanceof Node && target.getRootNode() === plot.getRootNode();
      if (!isOurs || event.ctrlKey || event.metaKey || event.altKey) return;
      const pressesButton =
        target !== plot && !event.shiftKey && ["Enter", " "].includes(event.key);
      const action = actions.get(event.key);
      if (!action && !pressesButton) return;
      if (action) event.preventDefault();
      action?.();
    }
    event.stopPropagation();
  };
  window.addEventListener("keydown", onKey, { capture: true, signal });
}

function actionsOf(scene: Scene, { search, pointerX }: KeyTargets): Map<string, () => void> {
  const zoom = (factor: number) => () => scene.move((view) => view.zoom(factor, pointerX()));
  const pan = (share: number) => () => scene.move((view) => view.pan(share * view.width));
  const bindings: [keys: string, action: () => void][] = [
    ["w + =", zoom(ZOOM_STEP)],
    ["s -", zoom(1 / ZOOM_STEP)],
    ["a ArrowLeft", pan(-PAN_STEP)],
    ["d ArrowRight", pan(PAN_STEP)],
    ["0 Home", () => scene.move((view) => view.show(view.home))],
    ["f", () => scene.frame()],
    ["/", () => search.select()],
    ["n", () => scene.step(1)],
    ["N", () => scene.step(-1)],
    ["Escape", () => scene.clear()],
  ];
  return new Map(bindings.flatMap(([keys, action]) => keys.split(" ").map((key) => [key, action])));
}
