"""What the NVML worker and its client agree on.

Each request is a line with a command's name, and each reply a line of JSON with a "result", a
"refusal" (a sentence for the user) or a "traceback". `START_SAMPLING` gets no reply.
"""

START = "start"
READ = "read"
START_SAMPLING = "start-sampling"
STOP_SAMPLING = "stop-sampling"

SAMPLED_FIELDS = (
    "memory_used_bytes",
    "utilization_percent",
    "power_watts",
    "energy_joules",
    "sm_clock_mhz",
    "temperature_c",
    "throttle_mask",
)
"""A sample is a list: nbprof's clock, the device's position in the reading, then these."""
