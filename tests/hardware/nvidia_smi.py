"""Stands in for nvidia-smi on the simulator, for the one query that `test_nvml` makes."""

import sys

import pynvml

if __name__ == "__main__":
    pynvml.nvmlInit()
    uuid = sys.argv[1].removeprefix("--id=")
    device = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    memory = pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)
    watts = pynvml.nvmlDeviceGetEnforcedPowerLimit(device) / 1000
    top_mhz = pynvml.nvmlDeviceGetMaxClockInfo(device, pynvml.NVML_CLOCK_SM)
    name = pynvml.nvmlDeviceGetName(device)
    print(uuid, name, memory.total >> 20, memory.used >> 20, watts, top_mhz, sep=", ")
