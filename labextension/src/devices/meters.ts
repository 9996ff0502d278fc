import { size } from "../units";
import type { Device } from "./reading";

export interface Meter {
  title: string;
  field: "memory_used_bytes" | "utilization_percent" | "power_watts";
  colour: string;
  limit: (device: Device) => number | null;
  format: (value: number) => string;
  /** Whether the limit goes without saying. */
  isShare?: boolean;
}

export const METERS: Meter[] = [
  {
    title: "Utilisation",
    field: "utilization_percent",
    colour: "#3d9bd9",
    limit: () => 100,
    format: (value) => `${value}%`,
    isShare: true,
  },
  {
    title: "Memory",
    field: "memory_used_bytes",
    colour: "#6aa84f",
    limit: (device) => device.memory_total_bytes,
    format: size,
  },
  {
    title: "Power",
    field: "power_watts",
    colour: "#b5835a",
    limit: (device) => device.power_limit_watts,
    format: (value) => `${value.toFixed(0)} W`,
  },
];
