/** The parts of nbprof/gpu/live.py's reading that the device view shows. */

export interface Device {
  nvml_index: number | null;
  cuda_index: number | null;
  name: string | null;
  primary_context: boolean;
  memory_used_bytes: number | null;
  memory_total_bytes: number | null;
  utilization_percent: number | null;
  power_watts: number | null;
  power_limit_watts: number | null;
  default_power_limit_watts: number | null;
  temperature_c: number | null;
  throttle_reasons: string[] | null;
  processes: { pid: number; memory_bytes: number | null; is_this_process: boolean }[] | null;
  /** Why each null field is null. */
  unavailable: Partial<Record<string, string>>;
}

export interface Reading {
  /** Seconds since 1970, on the clock of the GPUs' host. */
  time: number;
  /** Why the GPUs cannot be read. It is among the notes too. */
  problem: string | null;
  devices: Device[];
  notes: string[];
}

/** Whether only the power limit that it was built with holds it back, as is usual under load. */
export function isAtOrdinaryCap(device: Device): boolean {
  const { power_limit_watts: limit, default_power_limit_watts: usual } = device;
  const isLowered = limit !== null && usual !== null && limit < usual;
  return device.throttle_reasons?.join() === "power cap" && !isLowered;
}
