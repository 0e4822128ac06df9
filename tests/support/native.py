"""The heap sampler, and native code for it to watch."""

import ctypes.util
import platform
import subprocess
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from tests.support.models import Model
from tests.support.needs import program, unavailable
from triton_watchdog.heap.table import LIBRARY

SAMPLER = Path(str(files("triton_watchdog.heap") / platform.machine() / LIBRARY))
ALLOCATORS = {"glibc": None, "tcmalloc": "libtcmalloc_minimal", "jemalloc": "libjemalloc"}


def preloading(folder, allocator="glibc"):
    """The environment that switches the sampler on."""
    below = ""
    if name := ALLOCATORS[allocator]:
        below = ctypes.util.find_library(name.removeprefix("lib")) or unavailable(f"{name} is not installed")
    return {"LD_PRELOAD": f"{SAMPLER} {below}".strip(), "TRITON_WATCHDOG_PROBE_DIR": str(folder)}


def compiled(path, source, *flags, language="c"):
    """A shared library with its symbols."""
    compiler = program("g++" if language == "c++" else "gcc")
    command = [compiler, "-shared", "-fPIC", "-x", language, "-", "-o", path, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


_BACKEND = r"""
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <string>
#include <vector>

extern "C" {
void *TRITONBACKEND_ResponseNew(void **response, void *request);
void *TRITONBACKEND_ResponseSend(void *response, uint32_t flags, void *error);
void *TRITONBACKEND_RequestRelease(void *request, uint32_t flags);
void *TRITONBACKEND_ModelInstanceReportStatistics(void *, void *request, bool, uint64_t, uint64_t, uint64_t, uint64_t);
void *TRITONBACKEND_ModelInstanceReportBatchStatistics(void *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
}

static uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

namespace {
struct Instance {
  static void Infer() { ON_REQUEST }
};
}

extern "C" void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    void *response;
    uint64_t start = now();
    Instance::Infer();
    uint64_t end = now();
    TRITONBACKEND_ModelInstanceReportStatistics(instance, requests[i], true, start, start, end, end);
    TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, 1, start, start, end, end);
    TRITONBACKEND_ResponseNew(&response, requests[i]);
    TRITONBACKEND_ResponseSend(response, 1, nullptr);
    TRITONBACKEND_RequestRelease(requests[i], 1);
  }
  return nullptr;
}
"""


@dataclass(frozen=True)
class NativeModel(Model):
    """Has a backend of its own, `libtriton_<name>.so`. `on_request` is C++, and runs in `Instance::Infer`."""

    def write(self, repository, version=1):
        folder = repository / self.name / str(version)
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / "config.pbtxt").write_text(
            self.config_text().replace('"python"', f'"{self.name}"', 1)
        )
        source = _BACKEND.replace("ON_REQUEST", self.on_request)
        compiled(folder.parent / f"libtriton_{self.name}.so", source, language="c++")


# Blocks of ever larger sizes are freed between small ones that stay, so no hole is used again.
FRAGMENTS = """
static size_t size = 40000;
void *block = memset(malloc(size += 64), 1, size), *pin = malloc(size - 32);
static std::vector<void *> pins(1, pin);
pins.push_back(realloc(pin, 16));
free(block);
"""
