import { element, fill, isolate } from "../dom";
import { size } from "../units";
import { METERS, type Meter } from "./meters";
import { type Device, isAtOrdinaryCap, type Reading } from "./reading";
import css from "./style.css";

const HISTORY_SECONDS = 60;
const MOST_PROCESSES = 8;
/** Readings come every second, so this is a few missed ones. */
const STALE_MS = 4000;

/** A card for each GPU, with the last minute of its readings. It says when they stop coming. */
export class DevicesView {
  readonly node = element("div", "nbprof-devices");
  private readonly heading = element("h2");
  private readonly status = element("p", "status");
  private readonly content = element("div");
  private history: { second: number; devices: Device[] }[] = [];
  private staleTimer: number | undefined;

  constructor(private readonly labelOf: (device: Device) => string) {
    isolate(this.node, css, this.heading, this.status, this.content);
  }

  /** Shows a reading that has just been taken. */
  show(reading: Reading, heading = ""): void {
    fill(this.heading, heading || undefined);
    const { problem, devices, notes } = reading;
    if (problem || !devices.length) {
      this.showProblem(problem ? "The GPUs cannot be read." : "No NVIDIA GPU was found.", ...notes);
      return;
    }
    const now = performance.now() / 1000;
    this.history = this.history.filter(({ second }) => now - second < HISTORY_SECONDS);
    this.history.push({ second: now, devices });
    fill(
      this.content,
      element("div", "cards", ...devices.map((device, index) => this.card(device, index, now))),
      ...paragraphs(notes),
    );
    this.setStatus(`Live. The charts show the last ${HISTORY_SECONDS} s.`, false);
    this.staleTimer = window.setTimeout(() => this.markStale(reading), STALE_MS);
  }

  /** Shows a reading of unknown age, which does not count as live and stays out of later charts. */
  showStored(reading: Reading): void {
    this.show(reading);
    this.history = [];
    if (reading.problem || !reading.devices.length) return;
    this.setStatus("Waiting for a new reading…", true);
    this.staleTimer = window.setTimeout(() => this.markStale(reading), STALE_MS);
  }

  /** In place of readings, which would otherwise pass for current ones. */
  showProblem(title: string, ...reasons: string[]): void {
    this.setStatus(undefined, false);
    fill(this.content, element("p", "", element("b", "", title)), ...paragraphs(reasons));
  }

  private markStale({ time }: Reading): void {
    const when = new Date(time * 1000).toLocaleString();
    this.setStatus(element("b", "warning", `Not live. These readings are from ${when}.`), true);
  }

  private setStatus(status: HTMLElement | string | undefined, isOld: boolean): void {
    clearTimeout(this.staleTimer);
    fill(this.status, status);
    this.content.classList.toggle("old", isOld);
  }

  private card(device: Device, index: number, now: number): HTMLElement {
    const heat = device.temperature_c === null ? "" : `${device.temperature_c} °C`;
    const title = element(
      "span",
      "",
      element("b", "", this.labelOf(device)),
      ` ${device.name ?? ""}`,
    );
    const meters = METERS.flatMap((meter) => [
      figures(meter, device),
      this.chart(meter, index, now),
    ]);
    return element(
      "section",
      "",
      pair(title, heat),
      ...meters,
      throttling(device),
      ...processes(device),
    );
  }

  /** One bar for each reading, placed by its time, so that time with no reading stays empty. */
  private chart({ field, colour, limit }: Meter, index: number, now: number): HTMLElement {
    const points = this.history.flatMap(({ second, devices }) => {
      const device = devices.at(index);
      const value = device?.[field] ?? null;
      return device && value !== null ? [{ second, value, limit: limit(device) ?? 0 }] : [];
    });
    const top = Math.max(1, ...points.flatMap(({ value, limit }) => [value, limit]));
    const bars = points.map(({ second, value }) => {
      const bar = element("i");
      bar.style.right = `${(100 * (now - second)) / HISTORY_SECONDS}%`;
      bar.style.height = `${(100 * value) / top}%`;
      return bar;
    });
    const chart = element("div", "chart", ...bars);
    chart.style.color = colour;
    return chart;
  }
}

function paragraphs(texts: string[]): HTMLElement[] {
  return texts.map((text) => element("p", "dim", text));
}

function figures({ title, field, limit, format, isShare }: Meter, device: Device): HTMLElement {
  const [value, most] = [device[field], limit(device)];
  if (value === null) return unknown(title, device, field);
  return pair(title, format(value) + (most === null || isShare ? "" : ` of ${format(most)}`));
}

function throttling(device: Device): HTMLElement {
  const reasons = device.throttle_reasons;
  if (!reasons) return unknown("Throttling", device, "throttle_reasons");
  if (isAtOrdinaryCap(device)) return pair("Throttling", "none (at its power cap)");
  return pair("Throttling", reasons.length ? element("b", "warning", reasons.join(", ")) : "none");
}

function processes(device: Device): HTMLElement[] {
  if (!device.processes) return [unknown("Processes", device, "processes")];
  const largest = device.processes.toSorted(
    (a, b) => (b.memory_bytes ?? 0) - (a.memory_bytes ?? 0),
  );
  const rows = largest
    .slice(0, MOST_PROCESSES)
    .map(({ pid, memory_bytes: bytes, is_this_process }) =>
      pair(
        element("span", "process", `PID ${pid}`, is_this_process && " (this kernel)"),
        bytes === null ? "unknown" : size(bytes),
      ),
    );
  return [pair("Processes", String(largest.length || "none")), ...rows];
}

function unknown(title: string, device: Device, field: string): HTMLElement {
  return pair(
    title,
    element("span", "dim", `unknown: ${device.unavailable[field] ?? "not offered"}`),
  );
}

function pair(left: HTMLElement | string, right: HTMLElement | string): HTMLElement {
  return element("div", "pair", element("span", "", left), element("span", "", right));
}
