/** Divides key presses between the timeline and the page. */

import type { FlameGraph } from "../parts/flame";
import type { Scene } from "../scene";
import { bindKeys, nameOf, type Controls } from "./bindings";
import { takeFocus } from "./focus";

export interface KeyTargets extends Controls {
  region: HTMLElement;
  plot: HTMLElement;
  flame: FlameGraph;
}

/**
 * While the focus is in the region, the page gets only its shortcuts. This listens on the window
 * to come before Jupyter, for which A adds a cell and D, D deletes one.
 */
export function listenToKeys(scene: Scene, targets: KeyTargets, signal: AbortSignal): void {
  const { region, plot, search, flame } = targets;
  const perform = bindKeys(scene, targets);

  const onSearchKey = ({ key, shiftKey, isComposing }: KeyboardEvent) => {
    if (isComposing) return;
    if (key === "Enter") scene.step(shiftKey ? -1 : 1);
    if (key !== "Escape") return;
    scene.light(undefined);
    takeFocus(plot);
  };
  const isInTimeline = (target: EventTarget) => plot.getRootNode().contains(target as Node);
  const onOtherKey = (event: KeyboardEvent, target: EventTarget) => {
    // Outside the timeline itself, these two scroll the page.
    const scrolls = /^Arrow(Up|Down)$/.test(event.key) && !isInTimeline(target);
    if (event.key === "Enter" && target instanceof HTMLElement) target.click();
    else if (!flame.onKey(event.key, target) && (scrolls || !perform(event))) return;
    event.preventDefault();
  };
  /** Says whether the key was the timeline's. */
  const take = (event: KeyboardEvent): boolean => {
    const path = event.composedPath();
    if (!path.includes(region)) return false;
    const isSearching = path[0] === search;
    if (isSearching ? savesOrRuns(event) : isShortcut(event)) return false;
    if (isSearching) onSearchKey(event);
    else onOtherKey(event, path[0]);
    return true;
  };

  // A key that is held down repeats wherever the focus goes next, so the first press decides.
  const pressedHere = new Set<string>();
  const onKey = (event: KeyboardEvent) => {
    if (take(event)) pressedHere.add(event.code);
    else if (event.repeat && pressedHere.has(event.code)) event.preventDefault();
    else return void pressedHere.delete(event.code);
    event.stopPropagation();
  };
  window.addEventListener("keydown", onKey, { capture: true, signal });
}

/** A plain key is never one, even if the timeline has no use for it: X, next to S, cuts the cell. */
function isShortcut({ key, ctrlKey, metaKey, altKey, shiftKey }: KeyboardEvent): boolean {
  return ctrlKey || metaKey || altKey || (shiftKey && key === "Enter") || /^F\d/.test(key);
}

/** The search box keeps other shortcuts for its text: to Jupyter, Ctrl+Backspace merges cells. */
function savesOrRuns(event: KeyboardEvent): boolean {
  const isAltGraph = event.getModifierState("AltGraph"); // Windows reports it as Ctrl+Alt.
  return (event.ctrlKey || event.metaKey) && !isAltGraph && ["s", "enter"].includes(nameOf(event));
}
