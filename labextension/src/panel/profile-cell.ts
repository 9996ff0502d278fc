import type { JupyterFrontEnd } from "@jupyterlab/application";
import { showErrorMessage } from "@jupyterlab/apputils";
import { NotebookActions, type INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { timelineIcon } from "./icons";
import { LOAD_EXTENSION, withMagic } from "./magic";

export const PROFILE_CELL = "nbprof:profile-cell";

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

/** The magic goes into the cell, so that the saved notebook shows what made its output. */
async function profileActiveCell({ content, sessionContext }: NotebookPanel): Promise<void> {
  const cell = content.activeCell;
  await sessionContext.ready;
  const kernel = sessionContext.session?.kernel;
  if (!cell) return;
  if (!kernel) return showErrorMessage("Cannot profile this cell", "The notebook has no kernel.");
  const request = { code: LOAD_EXTENSION, silent: true, stop_on_error: false };
  const { content: reply } = await kernel.requestExecute(request).done;
  if (reply.status === "error") {
    return showErrorMessage("This kernel cannot load nbprof", `${reply.ename}: ${reply.evalue}`);
  }
  if (reply.status !== "ok" || cell.isDisposed) return; // An earlier cell failed meanwhile.
  const { sharedModel } = cell.model;
  const source = withMagic(sharedModel.getSource());
  if (source !== sharedModel.getSource()) sharedModel.setSource(source);
  // Not runCells, which JupyterLab 4.0 lacks.
  content.activeCellIndex = content.widgets.indexOf(cell);
  content.deselectAll();
  await NotebookActions.run(content, sessionContext);
}
