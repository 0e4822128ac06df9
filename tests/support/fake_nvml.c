/* A stand-in for libnvidia-ml.so.1. Each call reads the world from the folder in FAKE_NVML_DIR,
 * which fake_nvml.py writes. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, LOST = 15 };
enum { MAX_DEVICES = 32, MAX_PROCESSES = 512, MIG_SLOTS = 7, MEMORY_V2 = 0x02000028 };

typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } Process;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } MemoryV2;
typedef struct {
    char uuid[96];
    u64 total, reserved, used;
    int parent, handle_error, memory_error, process_error;
    unsigned process_count;
    Process processes[MAX_PROCESSES];
} Device;

static Device devices[MAX_DEVICES];
static int device_count, init_error, hang, lists_allocations;
static char driver[32];

static FILE *open_in_folder(const char *prefix, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", getenv("FAKE_NVML_DIR"), prefix, name);
    return fopen(path, "r");
}

static void add_process(Device *device, unsigned pid, u64 bytes) {
    if (device->process_count < MAX_PROCESSES) device->processes[device->process_count++] = (Process){pid, bytes};
}

static int is_alive(unsigned pid) {
    char path[64], state = 'Z';
    snprintf(path, sizeof path, "/proc/%u/stat", pid);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    if (fscanf(file, "%*d (%*[^)]) %c", &state) != 1) state = 'Z';
    fclose(file);
    return state != 'Z';
}

/* As on a real GPU, a process's memory goes when the process does. */
static void read_allocations(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/allocations", getenv("FAKE_NVML_DIR"));
    DIR *folder = opendir(path);
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char *rest;
        unsigned pid = strtoul(entry->d_name, &rest, 10);
        u64 bytes = 0;
        if (!pid || *rest || !is_alive(pid)) continue;
        for (int tries = 0, got = 0; tries < 100 && !got; tries++) { /* it may be mid-write */
            FILE *file = open_in_folder("allocations/", entry->d_name);
            if (!file) break;
            got = fscanf(file, "%llu", &bytes) == 1;
            fclose(file);
            if (!got) usleep(2000);
        }
        devices[0].used += bytes;
        if (lists_allocations) add_process(&devices[0], pid, bytes);
    }
    closedir(folder);
}

static void read_world(void) {
    FILE *file = open_in_folder("", "world");
    char word[16];
    if (!file) abort();
    device_count = 0;
    while (fscanf(file, "%15s", word) == 1) {
        Device *device = &devices[device_count];
        unsigned pid;
        u64 bytes;
        if (!strcmp(word, "driver")) {
            if (fscanf(file, "%31s %d %d %d", driver, &init_error, &hang, &lists_allocations) != 4) abort();
        } else if (!strcmp(word, "device")) {
            if (fscanf(file, "%95s %llu %llu %llu %d %d %d %d", device->uuid, &device->total, &device->reserved,
                       &device->used, &device->parent, &device->handle_error, &device->memory_error,
                       &device->process_error) != 8) abort();
            device->process_count = 0;
            device_count++;
        } else if (fscanf(file, "%u %llu", &pid, &bytes) == 2) {
            add_process(&devices[device_count - 1], pid, bytes);
        }
    }
    fclose(file);
    if (device_count) read_allocations();
}

/* The nth device whose parent is `parent`; whole GPUs have parent -1. */
static Device *nth_child(int parent, unsigned n) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].parent == parent && n-- == 0) return &devices[i];
    return NULL;
}

int nvmlInitWithFlags(unsigned flags) { read_world(); return init_error; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "Unknown Error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", driver); return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    for (read_world(); hang;) sleep(1);
    for (*count = 0; nth_child(-1, *count);) ++*count;
    return init_error;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **handle) {
    *handle = nth_child(-1, index);
    return *handle ? (*handle)->handle_error : INVALID;
}

int nvmlDeviceGetUUID(Device *device, char *out, unsigned size) { snprintf(out, size, "%s", device->uuid); return OK; }
int nvmlDeviceGetName(Device *device, char *out, unsigned size) { snprintf(out, size, "Fake GPU"); return OK; }

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    *current = *pending = nth_child(device - devices, 0) != NULL;
#ifdef OLD_DRIVER
    if (!*current) return UNSUPPORTED;
#endif
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) { *count = MIG_SLOTS; return OK; }

/* Only odd slots are filled, so that callers must skip the empty ones. */
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned slot, Device **handle) {
    *handle = slot % 2 ? nth_child(device - devices, slot / 2) : NULL;
    return *handle ? OK : NOT_FOUND;
}

static int memory_error(Device *device) {
    return nth_child(device - devices, 0) ? NO_PERMISSION : device->memory_error;
}

int nvmlDeviceGetMemoryInfo(Device *device, Memory *out) {
    u64 used = device->used + device->reserved;
    *out = (Memory){device->total, device->total - used, used};
    return memory_error(device);
}

static int list_processes(Device *device, unsigned *count, Process *out) {
    unsigned room = *count;
    if (device->process_error) return device->process_error;
    *count = device->process_count;
    if (room < *count) return TOO_SMALL;
    if (*count) memcpy(out, device->processes, *count * sizeof *out);
    return OK;
}

/* Every process is in the graphics list too, so that callers must not count one twice. */
int nvmlDeviceGetComputeRunningProcesses_v2(Device *d, unsigned *n, Process *out) { return list_processes(d, n, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v2(Device *d, unsigned *n, Process *out) { return list_processes(d, n, out); }

#ifndef OLD_DRIVER
int nvmlDeviceGetMemoryInfo_v2(Device *device, MemoryV2 *out) {
    if (out->version != MEMORY_V2) return INVALID;
    *out = (MemoryV2){MEMORY_V2, device->total, device->reserved, device->total - device->reserved - device->used, device->used};
    return memory_error(device);
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device *d, unsigned *n, Process *out) { return list_processes(d, n, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Device *d, unsigned *n, Process *out) { return list_processes(d, n, out); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device *d, unsigned *n, Process *out) { return UNSUPPORTED; }
#endif
