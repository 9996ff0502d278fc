import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";
import { Poll } from "@lumino/polling";
import { Widget } from "@lumino/widgets";
import type { Reading } from "../devices/reading";
import { DevicesView } from "../devices/view";
import { chipIcon } from "./icons";

/** Longer than the server's own patience with a driver that is starting. */
const TIMEOUT_MS = 30_000;

/** The side panel. It polls nbprof/server/route.py, and only while it can be seen. */
export class GpuPanel extends Widget {
  private readonly view = new DevicesView((device) => `GPU ${device.nvml_index ?? ""}`);
  private readonly poll = new Poll({
    auto: false,
    factory: () => this.refresh(),
    frequency: { interval: 1000, backoff: true, max: 15_000 },
    standby: () => !this.isVisible || document.hidden,
  });

  constructor(private readonly server: ServerConnection.ISettings) {
    super();
    this.id = "nbprof-gpus";
    this.title.icon = chipIcon;
    this.title.caption = "GPUs";
    this.node.style.cssText = "padding:10px;overflow-y:auto;background:var(--jp-layout-color1)";
    this.node.append(this.view.node);
    this.view.showProblem("Reading the GPUs…");
  }

  override dispose(): void {
    this.poll.dispose();
    super.dispose();
  }

  protected override onAfterShow(): void {
    void this.poll.start();
  }

  protected override onAfterAttach(): void {
    if (this.isVisible) void this.poll.start();
  }

  protected override onAfterHide(): void {
    void this.poll.stop();
  }

  private async refresh(): Promise<void> {
    try {
      const url = URLExt.join(this.server.baseUrl, "nbprof", "devices");
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const response = await ServerConnection.makeRequest(url, { signal }, this.server);
      if (response.status === 404) throw new Error("Restart it to load nbprof's extension.");
      if (!response.ok) throw new Error(response.statusText);
      const reading = (await response.json()) as Reading & { host: string };
      this.view.show(reading, `GPUs on ${reading.host}`);
    } catch (error) {
      this.view.showProblem("No reading from the Jupyter server.", (error as Error).message);
      throw error; // The poll backs off.
    }
  }
}
