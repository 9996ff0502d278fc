/** What each key does to the timeline. */

import type { Scene } from "../scene";
import { resizeSelection, selectHere, walkAcross, walkAlong } from "./walk";

const ZOOM_STEP = 1.5;
const PAN_STEP = 0.15;

type Key = Pick<KeyboardEvent, "key" | "code" | "shiftKey">;

export interface Controls {
  search: HTMLInputElement;
  /** Where the pointer is over the plot, if it is. */
  pointerX: () => number | undefined;
}

/** Returns a function that performs a key's action, and says whether the key has one. */
export function bindKeys(scene: Scene, { search, pointerX }: Controls): (key: Key) => boolean {
  const zoom = (factor: number) => () => scene.move((view) => view.zoom(factor, pointerX()));
  const pan = (share: number) => () => scene.move((view) => view.pan(share * view.width));
  const arrow = (direction: 1 | -1) => (key: Key) =>
    key.shiftKey ? resizeSelection(scene, direction) : pan(direction * PAN_STEP)();
  const bindings: [names: string[], action: (key: Key) => void][] = [
    [["w", "+", "="], zoom(ZOOM_STEP)],
    [["s", "-"], zoom(1 / ZOOM_STEP)],
    [["a"], pan(-PAN_STEP)],
    [["d"], pan(PAN_STEP)],
    [["arrowleft"], arrow(-1)],
    [["arrowright"], arrow(1)],
    [["arrowup"], () => walkAcross(scene, -1)],
    [["arrowdown"], () => walkAcross(scene, 1)],
    [[","], () => walkAlong(scene, -1)],
    [["."], () => walkAlong(scene, 1)],
    [["m"], () => selectHere(scene)],
    [["l"], () => scene.goTo(scene.matches?.longest())],
    [["g"], () => scene.toggleFlame()],
    [["0", "home"], () => scene.move((view) => view.show(view.home))],
    [["f"], () => scene.frame()],
    [["/"], () => search.select()],
    [["n"], ({ shiftKey }) => scene.step(shiftKey ? -1 : 1)],
    [["escape"], () => scene.clear()],
  ];
  return (key) => {
    const name = nameOf(key);
    const action = bindings.find(([names]) => names.includes(name))?.[1];
    action?.(key);
    return action !== undefined;
  };
}

/**
 * In lower case, so that Shift and Caps Lock make no difference. A key that types a character
 * outside ASCII, as on a Cyrillic layout, is named after its place on a US keyboard.
 */
export function nameOf({ key, code }: Key): string {
  const place = /^(?:Key|Digit)(.)$/.exec(code)?.[1] ?? { Comma: ",", Period: "." }[code];
  return (/^[ -~]+$/.test(key) ? key : (place ?? key)).toLowerCase();
}
