/* The few entry points of libcuda and NVML that nbprof calls, for a machine with two GPUs.
 *
 * NVML lists them in the opposite order to CUDA. The file that FAKE_DRIVER_FAULTS names is read
 * at every call, and each word in it is a fault.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GPUS = 2, MIG_INSTANCE = 2, NOT_INITIALISED = 3, NOT_SUPPORTED = 3, MIB = 1 << 20 };

static int has(const char *fault) {
    char faults[256] = "";
    FILE *file = fopen(getenv("FAKE_DRIVER_FAULTS"), "r");
    if (!file) return 0;
    faults[fread(faults, 1, sizeof faults - 1, file)] = 0;
    fclose(file);
    return strstr(faults, fault) != NULL;
}

/* ---- libcuda ---- */

static int initialised_in, retained[GPUS];
#define NEEDS_INIT if (initialised_in != getpid()) return NOT_INITIALISED

int cuInit(unsigned flags) { initialised_in = getpid(); return 0; }
int cuDeviceGetCount(int *count) { NEEDS_INIT; *count = GPUS; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Fake GPU"); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0xbb - 0x11 * device, 16); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { NEEDS_INIT; retained[device]++; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { retained[device]--; return 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuCtxSynchronize(void) { return 0; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    NEEDS_INIT;
    *flags = 4;
    *active = retained[device] ? 1 : 0x7f; /* Real drivers have left junk here. */
    return 0;
}

/* ---- NVML. A handle is the device's index plus one. ---- */

typedef struct { unsigned version; uint64_t total, reserved, free, used; } memory_v2;
typedef struct { unsigned pid; uint64_t bytes; unsigned gpu_instance, compute_instance; } process;

#define QUERY(fault)                         \
    while (has("hang")) usleep(10000);       \
    if (has("crash")) raise(SIGKILL);        \
    if (has(fault)) return NOT_SUPPORTED

int nvmlInitWithFlags(unsigned flags) { return has("mismatch") ? 18 : has("no_driver") ? 9 : 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "999.1"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = has("no_gpu") ? 0 : GPUS; return has("broken") ? 999 : 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *handle) {
    *handle = index + 1;
    return index == 1 && has("lost") ? 15 : 0;
}

int nvmlDeviceGetName(intptr_t handle, char *name, unsigned size) {
    QUERY("no_name");
    strcpy(name, has("unified") ? "NVIDIA GB10" : "Fake <b>GPU</b>");
    return 0;
}

int nvmlDeviceGetUUID(intptr_t handle, char *uuid, unsigned size) {
    strcpy(uuid, handle > MIG_INSTANCE ? "MIG-" : "GPU-");
    for (const char *c = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"; *c; c++)
        strncat(uuid, *c == '-' ? "-" : &"abc"[handle - 1], 1);
    return 0;
}

int nvmlDeviceGetMigMode(intptr_t handle, unsigned *now, unsigned *pending) {
    *now = *pending = handle == 1 && has("mig");
    return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(intptr_t handle, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t handle, unsigned slot, intptr_t *instance) {
    *instance = MIG_INSTANCE + 1;
    return slot == 0 ? 0 : 6;
}

int nvmlDeviceGetMemoryInfo_v2(intptr_t handle, memory_v2 *memory) {
    QUERY("no_memory");
    *memory = (memory_v2){memory->version, 1000 * MIB, 10 * MIB, 0, handle * 100 * MIB};
    return 0;
}

int nvmlDeviceGetUtilizationRates(intptr_t handle, unsigned rates[2]) {
    rates[0] = has("busy") ? 90 : 0;
    return handle > MIG_INSTANCE ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetPowerUsage(intptr_t handle, unsigned *milliwatts) { QUERY("no_power"); *milliwatts = 75500; return 0; }
int nvmlDeviceGetPowerManagementDefaultLimit(intptr_t handle, unsigned *milliwatts) { *milliwatts = 70000; return 0; }

/* Only the deprecated names, as on an older driver. */
int nvmlDeviceGetTemperature(intptr_t handle, int sensor, unsigned *celsius) { *celsius = 41; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t handle, uint64_t *mask) { *mask = has("hot") ? 0x41 : has("capped") ? 0x4 : 0x1; return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t handle, unsigned *count, process *list) {
    *count = 1;
    if (!list) return 7;
    *list = (process){has("garbage") ? 0 : has("container") ? 1 : getppid(), 5 * MIB};
    return 0;
}
