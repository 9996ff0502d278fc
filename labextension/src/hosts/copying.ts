import { button } from "../dom";

const STYLE =
  "float:right;margin:6px 4px 0 8px;padding:0 6px;font:inherit;color:inherit;cursor:pointer;" +
  "background:none;border:1px solid rgba(128,128,128,0.5);border-radius:3px";
const ANSWER_MS = 1500;

/** Puts a button on each block of code. */
export function addCopyButtons(report: HTMLElement): void {
  for (const code of report.querySelectorAll<HTMLElement>("[data-nbprof-copy]")) {
    const node = button("Copy", "Copy this code", () => void copy(code, node));
    node.style.cssText = STYLE;
    node.addEventListener("click", (event) => event.stopPropagation()); // Not the finding's click.
    code.before(node);
  }
}

async function copy(code: HTMLElement, node: HTMLElement): Promise<void> {
  try {
    await navigator.clipboard.writeText(code.textContent);
    node.textContent = "Copied";
  } catch {
    // A frame, or a page that is not served securely, may have no clipboard.
    getSelection()?.selectAllChildren(code);
    node.textContent = "Selected";
  }
  setTimeout(() => (node.textContent = "Copy"), ANSWER_MS);
}
