"""Time and memory of `analyze --prometheus` from 20 to 200 pods, with a week of history in a real Prometheus.

Run from the repository's root: python -m benchmarks.fleet
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tests.support.prometheus import DAY, HOUR, MIB, Workload, backfill, serving

PODS = 200
SIZES = (20, 50, 100, 200)
SCRAPE_SECONDS = 300
MAX_SECONDS = 180
MAX_MEMORY_GROWTH = 1.25
MAX_TIME_GROWTH = 1.2  # of the time per pod


def leaks(number):
    return number % 20 == 7


def fleet(end):
    """One pod in twenty leaks: per request in host memory, or with time on the GPU."""
    times = np.arange(end - 7 * DAY, end + 1, float(SCRAPE_SECONDS))
    for number in range(PODS):
        name = f"{'vision' if number % 40 >= 20 else 'chat'}-{number}"
        load = Workload(name, times)
        if leaks(number) and name.startswith("chat"):
            load.host += load.random.uniform(300, 4000) * load.requests["stream"]
        elif leaks(number):
            load.gpu += load.random.uniform(5, 80) * MIB * load.age / HOUR
        labels = {"namespace": f"group-{next(size for size in SIZES if number < size)}", "pod": name}
        yield from load.cadvisor(labels)
        yield from load.dcgm({**labels, "UUID": f"GPU-{number}"})
        yield from load.triton(labels)


def measure(url, size, folder):
    groups = "|".join(f"group-{group}" for group in SIZES if group <= size)
    command = [sys.executable, "-m", "triton_watchdog", "analyze", "--prometheus", url, "--json"]
    command += ["--selector", f'namespace=~"{groups}"', "--html", folder / "report.html"]
    started, peak, cpu = time.monotonic(), 0, {}
    with (folder / "report.json").open("w") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children()]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
            time.sleep(0.2)
    seconds = time.monotonic() - started
    series = json.loads((folder / "report.json").read_text())["series"]
    found = {
        int(one["name"].partition(":")[0].rpartition("-")[2]) for one in series if one["verdict"] == "leak"
    }
    return seconds, sum(cpu.values()), peak, found


def main():
    rows, right = [], True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        backfill(folder, fleet(int(time.time())))
        with serving(folder) as url:
            print(f"{os.cpu_count()} cores\npods  seconds  CPU s  peak MiB  leaks found  false")
            for size in SIZES:
                seconds, cpu, peak, found = measure(url, size, folder)
                truth = set(filter(leaks, range(size)))
                right &= found == truth
                rows.append((seconds, cpu / size, peak))
                score = f"{len(found & truth)} of {len(truth)}"
                print(
                    f"{size:4} {seconds:8.1f} {cpu:6.1f} {peak / MIB:9.0f} {score:>12} {len(found - truth):6}"
                )
    (_, first_cpu, first_peak), (seconds, cpu, peak) = rows[0], rows[-1]
    in_step = cpu <= MAX_TIME_GROWTH * first_cpu and peak <= MAX_MEMORY_GROWTH * first_peak
    return int(not (right and in_step and seconds <= MAX_SECONDS))


if __name__ == "__main__":
    sys.exit(main())
