/* libnvidia-ml.so.1: device state, derived from the simulated timelines. */
#define SIM_LIBRARY "nvml"
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "sim.h"
#include <nvml.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define IDLE_MILLIWATTS 30000
#define LIMIT_MILLIWATTS 250000
#define MAX_PROCESSES (SIM_MAX_CONTEXTS + 1)
#define OTHER_PID 4194400 /* above Linux's largest pid, so never ours */
#define HOST_PID_OFFSET 5000000

static int users;

#define READY() REQUIRE(users > 0, NVML_ERROR_UNINITIALIZED)
#define ARGUMENT(condition) REQUIRE(condition, NVML_ERROR_INVALID_ARGUMENT)
#define UNLESS(fault) REQUIRE(!FAULT(fault), NVML_ERROR_NOT_SUPPORTED)
#define PRESENT(gpu) REQUIRE(sim_fault("gpu_lost") != (gpu)->index, NVML_ERROR_GPU_IS_LOST)
/* The opening of every query about the argument named `device`. */
#define QUERY(output)                        \
    ENTER();                                 \
    READY();                                 \
    ARGUMENT(sim_is_context(device));        \
    const sim_gpu *gpu = (sim_gpu *)device;  \
    DETAIL("nvml_index=%d", gpu->index);     \
    ARGUMENT(output);                        \
    misbehave();                             \
    PRESENT(gpu)
#define ANSWER(output, value) \
    *(output) = (value);      \
    LEAVE(NVML_SUCCESS)

static void misbehave(void) {
    static volatile int *volatile nowhere;
    while (FAULT("nvml_hang")) usleep(5000);
    if (!FAULT("nvml_crash")) return;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* no core file */
    *nowhere = 0;
}

static int copy_text(char *to, unsigned size, const char *text) {
    if (!to) return NVML_ERROR_INVALID_ARGUMENT;
    if (strlen(text) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(to, text);
    return NVML_SUCCESS;
}

static int start(void) {
    if (FAULT("no_driver")) return NVML_ERROR_DRIVER_NOT_LOADED;
    if (FAULT("driver_mismatch")) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    __atomic_add_fetch(&users, 1, __ATOMIC_SEQ_CST);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
    ENTER();
    LEAVE(start());
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    ENTER();
    LEAVE(start());
}

nvmlReturn_t nvmlShutdown(void) {
    ENTER();
    READY();
    __atomic_sub_fetch(&users, 1, __ATOMIC_SEQ_CST);
    LEAVE(NVML_SUCCESS);
}

const char *nvmlErrorString(nvmlReturn_t error) {
    sim_log(SIM_LIBRARY, __func__, NVML_SUCCESS, "");
    switch ((int)error) {
#define NAME(name, value) case value: return #name;
#include "nvml_errors.inc"
    }
    return "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    ENTER();
    READY();
    LEAVE(copy_text(version, size, "580.00.00"));
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned size) {
    ENTER();
    LEAVE(copy_text(version, size, "13.580.00.00"));
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    ENTER();
    ARGUMENT(version);
    ANSWER(version, sim.cuda_version);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER();
    ARGUMENT(version);
    ANSWER(version, sim.cuda_version);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER();
    READY();
    ARGUMENT(count);
    ANSWER(count, sim.count);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER();
    READY();
    ARGUMENT(device && index < (unsigned)sim.count);
    PRESENT(&sim.gpus[index]);
    ANSWER(device, (nvmlDevice_t)&sim.gpus[index]);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    ENTER();
    READY();
    ARGUMENT(uuid && device);
    for (sim_gpu *gpu = sim.gpus; gpu < sim.gpus + sim.count; gpu++) {
        if (strcmp(gpu->uuid_text, uuid)) continue;
        PRESENT(gpu);
        ANSWER(device, (nvmlDevice_t)gpu);
    }
    LEAVE(NVML_ERROR_NOT_FOUND);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device) {
    ENTER();
    READY();
    unsigned domain, bus, slot;
    ARGUMENT(id && device && sscanf(id, "%x:%x:%x", &domain, &bus, &slot) == 3);
    for (sim_gpu *gpu = sim.gpus; gpu < sim.gpus + sim.count; gpu++) {
        if (domain || slot || bus != gpu->pci_bus) continue;
        PRESENT(gpu);
        ANSWER(device, (nvmlDevice_t)gpu);
    }
    LEAVE(NVML_ERROR_NOT_FOUND);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    QUERY(index);
    ANSWER(index, gpu->index);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    QUERY(name);
    LEAVE(copy_text(name, size, sim.name));
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    QUERY(uuid);
    LEAVE(copy_text(uuid, size, gpu->uuid_text));
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    QUERY(pci);
    *pci = (nvmlPciInfo_t){.bus = gpu->pci_bus};
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", gpu->pci_bus & 0xff);
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", gpu->pci_bus & 0xff);
    LEAVE(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    QUERY(major && minor);
    *major = 8;
    ANSWER(minor, 6);
}

/* Version 1 counts the driver's reserve as used; version 2 reports it apart. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    QUERY(memory);
    UNLESS("no_memory");
    uint64_t used = sim_used_memory(gpu) + SIM_RESERVED_BYTES;
    *memory = (nvmlMemory_t){.total = sim.memory, .free = sim.memory - used, .used = used};
    LEAVE(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    QUERY(memory);
    REQUIRE(!FAULT("no_memory_v2"), NVML_ERROR_FUNCTION_NOT_FOUND);
    REQUIRE(memory->version == nvmlMemory_v2, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    UNLESS("no_memory");
    memory->total = sim.memory;
    memory->reserved = SIM_RESERVED_BYTES;
    memory->used = sim_used_memory(gpu);
    memory->free = memory->total - memory->reserved - memory->used;
    LEAVE(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    QUERY(rates);
    UNLESS("no_utilization");
    rates->gpu = 100 * sim_utilization(gpu) + 0.5;
    rates->memory = rates->gpu / 2;
    LEAVE(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    QUERY(milliwatts);
    UNLESS("no_power");
    ANSWER(milliwatts, IDLE_MILLIWATTS + (LIMIT_MILLIWATTS - IDLE_MILLIWATTS) * sim_utilization(gpu));
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    QUERY(milliwatts);
    UNLESS("no_power");
    ANSWER(milliwatts, LIMIT_MILLIWATTS);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned *milliwatts) {
    QUERY(milliwatts);
    UNLESS("no_power");
    ANSWER(milliwatts, LIMIT_MILLIWATTS);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned *milliwatts) {
    QUERY(milliwatts);
    UNLESS("no_power");
    ANSWER(milliwatts, LIMIT_MILLIWATTS);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    QUERY(millijoules);
    UNLESS("no_energy");
    double up = 3600 + sim_uptime() / 1e9, busy = sim_busy_total(gpu) / 1e9;
    ANSWER(millijoules, IDLE_MILLIWATTS * up + (LIMIT_MILLIWATTS - IDLE_MILLIWATTS) * busy);
}

static int celsius(const sim_gpu *gpu) { return 35 + 35 * sim_utilization(gpu); }

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *degrees) {
    QUERY(degrees && sensor == NVML_TEMPERATURE_GPU);
    UNLESS("no_temperature");
    ANSWER(degrees, celsius(gpu));
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
    QUERY(reading && reading->sensorType == NVML_TEMPERATURE_GPU);
    REQUIRE(reading->version == nvmlTemperature_v1, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    UNLESS("no_temperature");
    ANSWER(&reading->temperature, celsius(gpu));
}

static unsigned top_clock(nvmlClockType_t type) { return type == NVML_CLOCK_MEM ? 7000 : 1800; }

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *megahertz) {
    QUERY(megahertz && type < NVML_CLOCK_COUNT);
    UNLESS("no_clocks");
    ANSWER(megahertz, top_clock(type));
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *megahertz) {
    QUERY(megahertz && type < NVML_CLOCK_COUNT);
    UNLESS("no_clocks");
    int slowed = FAULT("throttle") && type != NVML_CLOCK_MEM;
    ANSWER(megahertz, top_clock(type) / (sim_utilization(gpu) == 0 ? 8 : slowed ? 2 : 1));
}

static unsigned long long clock_reasons(const sim_gpu *gpu) {
    long mask = sim_fault("throttle");
    if (sim_utilization(gpu) == 0) return nvmlClocksEventReasonGpuIdle;
    return mask < 0 ? nvmlClocksEventReasonNone : mask ? mask : nvmlClocksEventReasonSwPowerCap;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    QUERY(reasons);
    UNLESS("no_clock_reasons");
    ANSWER(reasons, clock_reasons(gpu));
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    QUERY(reasons);
    UNLESS("no_clock_reasons");
    ANSWER(reasons, clock_reasons(gpu));
}

static nvmlProcessInfo_t process(unsigned pid, uint64_t bytes) {
    if (FAULT("no_process_memory")) bytes = (uint64_t)NVML_VALUE_NOT_AVAILABLE;
    return (nvmlProcessInfo_t){pid, bytes, UINT32_MAX, UINT32_MAX};
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list) {
    QUERY(count);
    UNLESS("no_processes");
    nvmlProcessInfo_t found[MAX_PROCESSES];
    unsigned room = *count, total = 0;
    if (sim_fault("other_process") == gpu->index) found[total++] = process(OTHER_PID, SIM_OTHER_PROCESS_BYTES);
    sim_process ours[SIM_MAX_CONTEXTS];
    for (unsigned i = 0, running = sim_processes(gpu, ours); i < running; i++)
        found[total++] = process(ours[i].pid + (FAULT("pid_namespace") ? HOST_PID_OFFSET : 0), ours[i].bytes);
    *count = total;
    REQUIRE(total <= room, NVML_ERROR_INSUFFICIENT_SIZE);
    ARGUMENT(list || !total);
    if (total) memcpy(list, found, total * sizeof *found);
    LEAVE(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list) {
    QUERY(count);
    UNLESS("no_processes");
    ANSWER(count, 0);
}

/* ---- Older entry points, which PyTorch calls ---- */

nvmlReturn_t nvmlInit(void) { return nvmlInit_v2(); }
nvmlReturn_t nvmlDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v1_t *list) {
    nvmlProcessInfo_t found[MAX_PROCESSES];
    nvmlReturn_t result = nvmlDeviceGetComputeRunningProcesses_v3(device, count, list ? found : NULL);
    for (unsigned i = 0; !result && i < *count; i++)
        list[i] = (nvmlProcessInfo_v1_t){found[i].pid, found[i].usedGpuMemory};
    return result;
}
