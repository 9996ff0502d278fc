/**
 * The timeline has the keyboard while the focus is anywhere in its region, the report around it.
 * Focus that slips out of the region lands on the notebook, where the same keys edit cells.
 */

/** Makes any click or touch in the region bring the focus into it. */
export function catchFocus(region: HTMLElement): void {
  region.tabIndex = -1;
  region.style.outline = "none";
  region.addEventListener("mousedown", (event) => {
    // Jupyter would take this as a request to select cells, and would focus them.
    if (event.shiftKey) event.stopPropagation();
  });
  region.addEventListener("pointerup", ({ pointerType }) => {
    // The browser moves the focus on a tap, but not on a drag.
    if (pointerType === "touch" && !hasFocus(region)) takeFocus(region);
  });
}

/** Calls back now, and whenever the focus enters or leaves the region. */
export function followFocus(
  region: HTMLElement,
  onChange: (isInside: boolean) => void,
  signal: AbortSignal,
): void {
  region.addEventListener("focusin", () => onChange(true), { signal });
  region.addEventListener("focusout", () => onChange(false), { signal });
  onChange(hasFocus(region));
}

/**
 * Jupyter turns Ctrl+Enter off while a text box has the focus, and does not see the focus move
 * within a shadow root. This tells it when the focus leaves the box for another part of `frame`.
 */
export function announceLeaving(box: HTMLInputElement, frame: HTMLElement): void {
  frame.addEventListener("focusin", ({ relatedTarget }) => {
    if (relatedTarget !== box) return;
    frame.dispatchEvent(new FocusEvent("focusin", { bubbles: true, composed: true }));
  });
}

/** Call this before removing or hiding a part, which would drop its focus onto the page. */
export function handOverFocus(part: HTMLElement, heir: HTMLElement): void {
  if (hasFocus(part)) takeFocus(heir);
}

export function takeFocus(node: HTMLElement): void {
  node.focus({ preventScroll: true });
}

function hasFocus(node: HTMLElement): boolean {
  return node.matches(":focus-within");
}
