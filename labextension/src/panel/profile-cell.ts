import type { JupyterFrontEnd } from "@jupyterlab/application";
import { Notification } from "@jupyterlab/apputils";
import { NotebookActions, type INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";
import { timelineIcon } from "./icons";
import { LOAD_EXTENSION, withMagic } from "./magic";

export const PROFILE_CELL = "nbprof:profile-cell";

const DOUBLE_CLICK_MS = 500;

/** The run that each cell is waiting for, so that a second press does not queue another. */
const pending = new WeakMap<object, { source: string }>();

export function addProfileCell({ commands }: JupyterFrontEnd, notebooks: INotebookTracker): void {
  const isCode = () => notebooks.activeCell?.model.type === "code";
  commands.addCommand(PROFILE_CELL, {
    label: "Profile this cell",
    caption: "Profile this cell",
    icon: timelineIcon,
    describedBy: { args: { type: "object", properties: {} } },
    isEnabled: isCode,
    isVisible: isCode,
    execute: () => notebooks.currentWidget && profileActiveCell(notebooks.currentWidget),
  });
  notebooks.activeCellChanged.connect(() => commands.notifyCommandChanged(PROFILE_CELL));
}

/**
 * The magic goes into the cell, so that the saved notebook shows what made its output. Nothing is
 * awaited before the cell is queued: after a wait, the user may be typing somewhere else.
 */
async function profileActiveCell({ content, sessionContext }: NotebookPanel): Promise<void> {
  const cell = content.activeCell?.model;
  if (cell?.type !== "code") return;
  queueMicrotask(() => leaveTheButton(content.activeCell?.node));
  const source = withMagic(cell.sharedModel.getSource());
  if (source === undefined || source === pending.get(cell)?.source) return;
  const kernel = sessionContext.session?.kernel;
  if (!kernel || kernel.status === "dead") {
    complain("Cannot profile this cell until the notebook has a running kernel.");
    return;
  }

  loadExtension(kernel);
  if (source !== cell.sharedModel.getSource()) cell.sharedModel.setSource(source);
  content.deselectAll(); // Then run, not runCells, which JupyterLab 4.0 lacks.
  const run = { source };
  pending.set(cell, run);
  try {
    await Promise.all([NotebookActions.run(content, sessionContext), sleep(DOUBLE_CLICK_MS)]);
  } finally {
    if (pending.get(cell) === run) pending.delete(cell);
  }
}

/** A toolbar's button takes the focus after its command, and Enter would then train again. */
function leaveTheButton(cell: HTMLElement | undefined): void {
  if (document.activeElement?.closest(`[data-command="${PROFILE_CELL}"]`)) cell?.focus();
}

/** A kernel takes requests in order, so nbprof is loaded before the next cell that is queued. */
function loadExtension(kernel: Kernel.IKernelConnection): void {
  const request = { code: LOAD_EXTENSION, silent: true, stop_on_error: false };
  kernel.requestExecute(request).onReply = ({ content: reply }) => {
    if (reply.status === "error") {
      complain(`This kernel cannot load nbprof. ${reply.ename}: ${reply.evalue}`);
    }
  };
}

/** In a notification, because a dialog would take the focus. */
function complain(message: string): void {
  Notification.error(message, { autoClose: 10_000 });
}

function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
