"""What a column's heading or a metric's name says about its numbers."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, cast

from triton_watchdog.core.units import DAY, HOUR, KIB, MIB, MINUTE

# Side memory is virtual size, swap, caches and peaks. A share is of the limit. Other is known not to be memory.
Size = Literal["memory", "side_memory", "limit", "free", "share"]
Role = Literal[Size, "requests", "loads", "failures", "pending", "process_start", "other", "unknown"]


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PROCESS_MEMORY = word_set("rss vmrss rssanon res resident real pss uss")
_MEMORY = _PROCESS_MEMORY | word_set("memory mem ram vram gmem fb framebuffer heap wss workingset working")
_MEMORY |= word_set("hbm footprint speicher mémoire memoria")
_USED = word_set("used usage use allocated alloc current consumed consumption")
_SIDE = word_set(
    "virtual virt vms vsz vsize vmsize vmdata swap swpd vmswap cached cache buffers buff shared shr shmem "
    "reserved peak vmpeak hwm vmhwm maxrss max min slab inactive active dirty mapped pinned"
)
_LIMIT = word_set("total limit limits capacity")
_FREE = word_set("free available avail remaining unused headroom frei freier verfügbar libre disponible")
_SHARE = word_set("% percent percentage pct perc pmem util utilization utilisation ratio fraction")
_OTHER = word_set(
    "freed released requested required pcpu copy controller clock clocks mhz "
    "mclk pclk freq temp temperature gtemp mtemp power pwr watts bandwidth bw throughput rate per bar1 "
    "ccpm ecc errors faults failures failcnt count nproc threads fds io read write written disk partition "
    "fs filesystem network net rx tx sent recv received receive transmit pcie rxpci txpci latency "
    "duration delta diff change growth requests request quota fan sm enc dec jpg ofa pid ppid uid index "
    "idx id seconds ms"
)
_OTHER_ALONE = word_set("cpu load step iteration iter epoch batch tokens qps rps loss")  # but: cpu_memory_mb
_FILLER = word_set("spec size set in of value provisioned")
_SIZE_UNITS = {"b": 1, "byte": 1, "bytes": 1} | {
    name: KIB**power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera"), 1)
    for name in (f"{prefix}bytes", *(prefix[0] + end for end in ("b", "ib", "i", "bytes")))
    if name != "ti"  # a model of GPU
}
_SECONDS = {"ns nanos nanoseconds": 1e-9, "us μs micros microseconds": 1e-6}
_SECONDS |= {"ms msec millis milliseconds": 1e-3, "s sec secs second seconds": 1}
_SECONDS |= {"m min mins minute minutes": MINUTE, "h hr hrs hour hours": HOUR, "day days": DAY}
_TIME_UNITS = {name: size for names, size in _SECONDS.items() for name in names.split()}
_TIME = word_set("time timestamp datetime date ts t elapsed uptime unixtime etime etimes")
_NOT_THE_TIME = word_set("cpu user sys system response latency created inference step gc")
# The fields of DCGM, psrecord and nvidia-smi that are in MiB without saying so.
_IN_MIB = re.compile(r"dcgm_fi_dev_fb_\w+|mem_(real|virtual)|memory\.(used|free|total)|used_gpu_memory|fb")
_KNOWN_NAMES: dict[str, Role] = {
    "utilization.memory": "other",  # the share of time in which it was busy
    "nv_inference_request_success": "requests",
    "nv_inference_request_failure": "requests",
    "nv_inference_pending_request_count": "pending",
    "pending": "pending",
    "process_start": "process_start",
}
_GLUED = re.compile(r"(?:\b|(?<=kb))(kb|gpu|mem|free|avail|available)(?=mem|ram|used|total|free|usage|avail)")
_PER_MODEL = re.compile(r"(requests|loads|failures) ?: ?(.+)", re.IGNORECASE | re.DOTALL)
_POD_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*-(\d+|(?=[a-z]*\d)[a-z0-9]{5}|[a-f0-9]{6,10}-[a-z0-9]{5})")
_MATCHERS = re.compile(r"\{[^{}]*\}")  # in a PromQL expression that serves as a legend
_LABEL = re.compile(r'([\w.]+) ?[=:] ?(?:"((?:[^"\\]|\\.)*)"|([^,}]*))')


@dataclass(frozen=True, slots=True)
class Meaning:
    role: Role
    unit: float | None = None  # in bytes
    subject: frozenset[str] = frozenset()  # whose memory it is: pairs `gpu0_used` with `gpu0_total`
    model: str | None = None
    is_process: bool = False


def words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[KMGT])iB", "ib", unicodedata.normalize("NFKC", heading))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{3})", " ", spaced).lower()
    spaced = re.sub(_GLUED, r"\1 ", spaced.replace("_", " "))
    spaced = re.sub("可用|剩余|空闲|空き", " free ", spaced)
    spaced = re.sub(r"(?<=b)/s\b", " per", re.sub(r"内存|显存|メモリ|메모리", " memory ", spaced))
    return re.findall(r"%|[^\W_]+", re.sub(r"\b(mem|memory|rss|ram|vram)(?=\d)", r"\1 ", spaced))


@functools.lru_cache(maxsize=8192)
def meaning(heading: str) -> Meaning:
    if per_model := _PER_MODEL.fullmatch(heading):
        return Meaning(cast("Role", per_model[1].casefold()), model=per_model[2])
    if is_pod_name(heading):  # `triton-cpu-0` says nothing about a CPU
        return Meaning("unknown", subject=frozenset(words(heading)))
    in_order = words(_MATCHERS.sub(" ", heading))
    found = frozenset(in_order)
    subject = found - _MEMORY - _USED - _LIMIT - _FREE - _FILLER - _SIZE_UNITS.keys()
    units = [word for word in in_order if word in _SIZE_UNITS and (word != "b" or "(b)" in heading.lower())]
    name = heading.lower().removesuffix(" [%]").replace(" ", "_")
    implied = MIB if _IN_MIB.fullmatch(name) else KIB if name == "vmrss" else None
    unit = _SIZE_UNITS[units[-1]] if units else implied
    role = _KNOWN_NAMES.get(name) or _role(found, unit is not None)
    return Meaning(role, unit, subject, is_process=bool(found & _PROCESS_MEMORY))


def is_pod_name(heading: str) -> bool:
    return bool(_POD_NAME.fullmatch(heading))


def _role(found: frozenset[str], has_unit: bool) -> Role:
    names_memory = bool(found & _MEMORY)
    if found & _OTHER or (found & _OTHER_ALONE and not names_memory and not has_unit):
        return "other"
    if found & _SHARE:
        return "share" if (names_memory or "pmem" in found) and not found & (_FREE | _SIDE) else "other"
    if found & _FREE or (names_memory and "left" in found):  # but not `free_slots`
        return "free" if names_memory or has_unit or found <= _FREE | {"gpu"} else "other"
    if found & {"limit", "limits"} or (found & _LIMIT and not found & (_USED | _PROCESS_MEMORY)):
        return "limit"
    if found & _SIDE and (names_memory or has_unit or found <= _SIDE | _USED):
        return "side_memory"
    return "memory" if names_memory or (has_unit and found & _USED) or found == {"used"} else "unknown"


@functools.lru_cache(maxsize=8192)
def time_rank(heading: str) -> int | None:
    """How surely the heading names the time of a row, with 0 the surest; None if it does not."""
    found = frozenset(words(heading))
    if heading.endswith("+") or found & (_NOT_THE_TIME | _MEMORY) - {"real"} or _PER_MODEL.fullmatch(heading):
        return None
    if found & _TIME:
        return 0 if found <= _TIME | _TIME_UNITS.keys() else 1
    return 2 if found and found <= _TIME_UNITS.keys() | {"epoch", "unix", "since", "start"} else None


def time_unit(heading: str) -> float | None:
    return next((_TIME_UNITS[word] for word in reversed(words(heading)) if word in _TIME_UNITS), None)


def split_labels(heading: str) -> tuple[str, dict[str, str]]:
    """Grafana heads a column `name{pod="a"}`, or `{__name__="name", pod="a"}`."""
    name, brace, rest = heading.partition("{")
    if not brace or not rest.endswith("}") or _PER_MODEL.fullmatch(heading) or len(rest) > 4096:
        return heading, {}
    labels = {key: in_quotes or bare.strip() for key, in_quotes, bare in _LABEL.findall(rest[:-1])}
    return labels.pop("__name__", name.strip()) or "value", labels
