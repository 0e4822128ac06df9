"""Native leaks and healthy pools beside the real daemon, without the probe. Prints what each finding names."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.models import Model, streaming
from tests.support.native import NativeModel, compiled, preloading
from tests.support.onnx import with_scratch
from tests.support.traffic import Traffic
from tests.support.triton import LEAKY_TRITON, Triton

SECONDS, RATE = 100, 15
CXX = """
#include <cstring>
#include <list>
#include <map>
#include <string>
#include <vector>
namespace search {
void Index(int size) { static std::map<size_t, std::string> all; all[all.size()] = std::string(size, 'x'); }
void Trace(int size) { static std::vector<char> all; all.resize(all.size() + size, 1); }
void Cache(int size) {
  static std::list<std::string> all;
  all.emplace_back(size, 'x');
  if (all.size() > 150) all.pop_front();
}
}
extern "C" {
void index_(int size) { search::Index(size); }
void trace(int size) { search::Trace(size); }
void cache(int size) { search::Cache(size); }
}
"""
RUST = """
#[inline(never)]
fn intern(size: usize) -> &'static str { Box::leak("x".repeat(size).into_boxed_str()) }
#[no_mangle]
pub extern "C" fn label(size: u32) -> u64 { std::hint::black_box(intern(size as usize)).len() as u64 }
"""


def calling(name, library, code):
    return Model(name, code, module=f"import ctypes\nc = ctypes.CDLL({str(library)!r})")


def servers(folder):
    """Each has options and models, and each model what must be named. None is healthy."""
    own = compiled(folder / "libsearch.so", CXX, language="c++")
    stripped = compiled(
        folder / "libbare.so", CXX, "-s", "-O2", "-fvisibility-inlines-hidden", language="c++"
    )
    rust = folder / "liblabels.so"
    subprocess.run(
        ["rustc", "-O", "--crate-type=cdylib", "--crate-name=labels", "-o", rust, "-"],
        input=RUST.encode(),
        check=True,
    )
    database = "db = ctypes.c_void_p(); c.sqlite3_open(b':memory:', ctypes.byref(db))\n"
    stream = "c.deflateInit_(ctypes.create_string_buffer(112), 6, b'1.2', 112)"
    stubs = [
        (calling("zlib", "libz.so.1", stream), "deflateInit"),
        (
            calling(
                "sqlite", "libsqlite3.so.0", database + "c.sqlite3_exec(db, b'create table t(x)', 0, 0, 0)"
            ),
            "sqlite3",
        ),
        (calling("expat", "libexpat.so.1", "[c.XML_ParserCreate(None) for _ in range(8)]"), "libexpat"),
        (
            calling(
                "openssl",
                "libssl.so.3",
                "c.TLS_method.restype = ctypes.c_void_p\nc.SSL_CTX_new(ctypes.c_void_p(c.TLS_method()))",
            ),
            "libssl|libcrypto",
        ),
        (calling("map", own, "c.index_(20000)"), "search::Index"),
        (calling("vector", own, "c.trace(20000)"), "search::Trace"),
        (calling("stripped", stripped, "c.index_(20000)"), "libbare|search::Index"),
        (calling("rust", rust, "c.label(20000)"), "labels::intern"),
        (calling("cache", own, "c.cache(200000)"), None),
    ]
    backend = NativeModel("backend", "memset(new char[20000], 1, 20000);")
    yield {}, stubs
    yield {"version": LEAKY_TRITON}, [(streaming("stream"), "DecoupledMessageQueueMonitor")]
    yield {}, [(backend, "Instance::Infer")]
    yield {}, [(streaming("fixed"), None), (with_scratch("arena"), None)]


def watch(folder, options, cases):
    """For each model, the last finding that called it a leak."""
    last, models = {}, [model for model, _ in cases]
    with (
        Triton(folder, models, env=preloading(folder / "heaps"), **options) as triton,
        Daemon(folder, "--probe-dir", folder / "heaps", triton=triton) as daemon,
        Traffic(triton, {model.name: RATE for model in models}),
    ):
        for second in range(SECONDS):
            time.sleep(1)
            if "arena" in triton.models and second in (10, 20):
                triton.infer("arena", 400 * second)
            for finding in daemon.findings("leak"):
                place = finding["series"][0]
                for model in models:
                    if place == f"host/model/{model.name}" or (
                        place == "host/tritonserver" and len(models) < 3
                    ):
                        last[model.name] = finding
    return [(model.name, wanted, last.get(model.name)) for model, wanted in cases]


def measure(folder: Path) -> None:
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(watch, folder / str(number), *one) for number, one in enumerate(servers(folder))]
    right, blamed = [], []
    for name, wanted, finding in (row for run in runs for row in run.result()):
        first = str(finding["allocated_by"][:1]) if finding else "no leak"
        if wanted:
            right.append(any(word in first for word in wanted.split("|")))
        else:
            blamed.append(bool(finding))
        print(f"{name}: {first}")
    print(f"Named: {sum(right)} of {len(right)}. Healthy, and called a leak: {sum(blamed)} of {len(blamed)}.")
