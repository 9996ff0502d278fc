/** The plugins for JupyterLab 4 and Notebook 7. Outputs and widgets work without them. */

import { ILayoutRestorer, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { INotebookTracker } from "@jupyterlab/notebook";
import { GpuPanel } from "./panel/gpu-panel";
import { addProfileCell, PROFILE_CELL } from "./panel/profile-cell";

const gpuPanel: JupyterFrontEndPlugin<void> = {
  id: "nbprof:gpu-panel",
  description: "Shows the server's GPUs in a side panel.",
  autoStart: true,
  optional: [ILayoutRestorer],
  activate(app, restorer: ILayoutRestorer | null) {
    const panel = new GpuPanel(app.serviceManager.serverSettings);
    app.shell.add(panel, "right", { rank: 900 });
    restorer?.add(panel, panel.id);
  },
};

const profileCell: JupyterFrontEndPlugin<void> = {
  id: "nbprof:profile-cell",
  description: "Runs the active cell under %%gpuprofile.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate(app, notebooks: INotebookTracker, palette: ICommandPalette | null) {
    addProfileCell(app, notebooks);
    palette?.addItem({ command: PROFILE_CELL, category: "nbprof" });
  },
};

export default [gpuPanel, profileCell];
