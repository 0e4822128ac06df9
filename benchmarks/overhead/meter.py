"""CPU time and memory of a program, its child processes included."""

import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import urllib3

INTERVAL = 10  # seconds between samples and between scrapes: the daemon's default


@dataclass(frozen=True)
class Cost:
    cpu_per_cycle: float  # seconds
    rss: int
    peak_rss: int


def cpu_seconds(pid: int) -> float:
    """From the kernel's clock for each process: /proc counts only in ticks of 10 ms."""
    times = psutil.Process(pid).cpu_times()
    living = sum(time.clock_gettime((~member << 3) | 2) for member in _family(pid))  # clock_getcpuclockid(3)
    return living + times.children_user + times.children_system


def memory(pid: int, field: str = "VmRSS") -> int:
    statuses = (Path(f"/proc/{member}/status").read_text() for member in _family(pid))
    return sum(int(status.partition(f"{field}:")[2].split()[0]) * 1024 for status in statuses)


def scrape(url: str) -> str:
    """As Prometheus does: on a connection that stays open, again if that has just closed, and compressed."""
    reply = urllib3.request("GET", url, headers={"Accept-Encoding": "gzip"}, timeout=INTERVAL, retries=1)
    if reply.status != 200:
        raise RuntimeError(f"{url} answered {reply.status}")
    return reply.data.decode()


def measure(programs: dict[int, str], seconds: int, interval: int = INTERVAL) -> list[Cost]:
    """Scrapes each program, given as PID and URL, once in each interval for this long."""
    for url in programs.values():
        scrape(url)  # the first one pays for imports and caches
    before, start, cycles = {pid: cpu_seconds(pid) for pid in programs}, time.monotonic(), seconds // interval
    for cycle in range(1, cycles + 1):
        for url in programs.values():
            scrape(url)
        time.sleep(max(start + cycle * interval - time.monotonic(), 0))
    return [
        Cost((cpu_seconds(pid) - before[pid]) / cycles, memory(pid), memory(pid, "VmHWM")) for pid in programs
    ]


def _family(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
