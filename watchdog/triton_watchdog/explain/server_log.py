"""Finds in Triton's own log why it did not start, and what failed while it served."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import KIB, format_size
from triton_watchdog.core.words import quoted, sentences
from triton_watchdog.explain.checks.failed_loads import is_out_of_memory, load_failures
from triton_watchdog.explain.checks.model_configs import ONE_INSTANCE_FIX
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.serving_failures import Cause, Occurrences, note_failure, serving_failures

MAX_MODELS = 1000

_FAILED = re.compile(r"failed to load '([^']+)' version \d+: (.+)")
_POLL_FAILED = re.compile(r"Poll failed for model directory '([^']+)': (.+)")
_ENSEMBLE = re.compile(r"(ensemble '([^']+)' depends on '.+)")
_TABLE_ROW = re.compile(r"\| (\S+) +\| \d+ +\| UNAVAILABLE: (.+?) *\|")
_LOADED = re.compile(r"successfully loaded '([^']+)'")
_VERSION = re.compile(r"(?:Triton Server Version|server_version +\|) (\d+\.\d+\.\d+)")
_ENGINE = re.compile(r"Engine version (\S+) found")
_CUDA_POOL = re.compile(r"CUDA memory pool is created on device (\d+)")
_RANK = re.compile(r"Rank (\d+) is using GPU (\d+)")
_KV_CACHE = re.compile(r"paged KV cache: \d+\. Allocating (\d+) bytes")
_FATAL = re.compile(
    r"(error: creating server: .+|failed to start \w+ service: .+|Signal \((?:4|6|7|8|11)\) received.*|"
    r"exited on signal \d+.*|OOMKilled|\bKilled\b(?:$|  ).*|exited with code 13[479]|Exit Code: +13[479]|"
    r"Segmentation fault.*|tritonserver\[\d+\]: segfault.*|code=(?:killed|dumped), status=(?:6|9|11)/\w+|"
    r"Failed with result 'oom-kill')"
)
_KERNEL_KILL = re.compile(r"Killed process \d+ \(tritonserver\)")
_CGROUP_LIMIT = re.compile(r"(?:memory: usage \d+kB, limit (\d+)kB|invoked oom-killer)")
_NEW_START = "Pinned memory pool is created"
_STARTED = re.compile(r"Started \w+ ?Service at")
_WORTH_READING = re.compile(
    r"ail|epends|UNAV|loaded|ersion|pool|Rank|KV c|error:|ignal|Killed|fault|[Cc]ode|oom"
)


@dataclass(slots=True)
class _Startup:
    """What the log says of the server's start."""

    version: str | None = None
    engine: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    devices: set[str] = field(default_factory=set)
    placements: Counter[tuple[str, str]] = field(default_factory=Counter)
    kv_cache_bytes: int | None = None
    fatal: str | None = None
    recognised: bool = False
    cgroup_limit: int | None = None  # in the kernel's latest report of a kill
    kernel_kill: Finding | None = None


@dataclass(slots=True)
class _Serving:
    """Failures while it serves. Those during its start are reported as failed loads."""

    failures: dict[Cause, Occurrences] = field(default_factory=dict)
    has_started: bool = False
    is_starting: bool = False  # an excerpt from the middle of a log shows neither

    def read(self, line: str) -> None:
        if _STARTED.search(line):
            self.has_started, self.is_starting = True, False
        elif _NEW_START in line:
            self.has_started, self.is_starting = False, True
        elif _FAILED.search(line) or _TABLE_ROW.search(line) or "error: creating server" in line:
            if not self.has_started and not self.is_starting:
                self.failures.clear()
                self.is_starting = True
        elif not self.is_starting:
            note_failure(line, self.failures)


def log_findings(lines: Iterable[str], facts: ServerFacts) -> list[Finding] | None:
    """None when nothing in the lines looks like Triton's."""
    startup, serving = _Startup(), _Serving()
    for line in lines:
        startup.recognised = startup.recognised or ".cc:" in line
        serving.read(line.strip())
        if _WORTH_READING.search(line) and len(startup.reasons) < MAX_MODELS:
            _read(line.strip(), startup)
    facts = replace(facts, version=startup.version or facts.version)
    failures = [_with_details(finding, startup) for finding in load_failures(startup.reasons, facts)]
    crashes = [_crash(startup.fatal)] if startup.fatal and not failures else []
    crashes = [startup.kernel_kill] if startup.kernel_kill else crashes
    findings = [*failures, *crashes, *serving_failures(serving.failures, facts.settings)]
    return findings if findings or startup.recognised or startup.version else None


def _read(line: str, startup: _Startup) -> None:
    if _NEW_START in line:  # a crash loop's log holds many starts
        startup.placements.clear()
    elif match := _ENSEMBLE.search(line):
        startup.reasons[match[2]] = match[1].rstrip('"')
    elif match := _FAILED.search(line) or _POLL_FAILED.search(line):
        startup.reasons[match[1]] = match[2].rstrip('"')
    elif match := _TABLE_ROW.search(line):
        if match[2] != "unloaded":
            startup.reasons.setdefault(match[1], match[2])  # the table cuts reasons short
    elif match := _LOADED.search(line):
        startup.reasons.pop(match[1], None)
        startup.fatal = None
    elif match := _VERSION.search(line):
        startup.version = match[1]
    elif match := _ENGINE.search(line):
        startup.engine = match[1]
    elif match := _CUDA_POOL.search(line):
        startup.devices.add(match[1])
    elif match := _RANK.search(line):
        startup.placements[match[1], match[2]] += 1
    elif match := _KV_CACHE.search(line):
        startup.kv_cache_bytes = int(match[1])
    elif match := _CGROUP_LIMIT.search(line):
        startup.cgroup_limit = int(match[1]) * KIB if match[1] else None
    elif _KERNEL_KILL.search(line):
        startup.kernel_kill = _kernel_kill(line, startup.cgroup_limit)
    elif match := _FATAL.search(line):
        startup.fatal = startup.fatal or match[1].rstrip('"')


def _with_details(finding: Finding, startup: _Startup) -> Finding:
    reason = startup.reasons[finding.models[0]]
    summary, remedy, evidence = finding.summary, finding.remedy, list(finding.evidence)
    (_, gpu), instances = max(startup.placements.items(), key=lambda item: item[1], default=(("", ""), 0))
    if instances > 1 and is_out_of_memory(reason):
        among = f" of {len(startup.devices)} GPUs" if len(startup.devices) > 1 else ""
        summary += f" {instances} TensorRT-LLM instances were all placed on GPU {gpu}{among}."
        remedy = sentences("A KIND_GPU group without gpus gets an instance for each GPU.", ONE_INSTANCE_FIX)
        if startup.kv_cache_bytes:
            evidence.append(
                f"The first instance took {format_size(startup.kv_cache_bytes)} for its KV cache."
            )
    elif startup.engine and "modelInstanceState" in reason:
        server = f"; this server is Triton {startup.version}" if startup.version else ""
        evidence.append(f"The engine was built by TensorRT-LLM {startup.engine}{server}.")
    if startup.fatal and "creating server" in startup.fatal:
        summary += " Triton then exited."
    return replace(finding, summary=summary, remedy=remedy, evidence=tuple(evidence))


def _kernel_kill(line: str, limit: int | None) -> Finding:
    at_limit = f" at its {format_size(limit)} limit" if limit else ""
    return Finding(
        id="server_died",
        kind="server_died",
        severity="critical",
        summary=f"The kernel killed Triton: it was out of memory{at_limit}.",
        remedy="Give it more memory. If it first served for hours, `triton-watchdog run` names what leaks.",
        evidence=(line[:300],),
    )


def _crash(line: str) -> Finding:
    if re.search(r"Killed|signal 9|\b137$|/KILL|oom-kill", line):
        remedy = "It was killed from outside, most often for memory: check the kernel log and the container's limit."
    elif re.search(r"ignal|fault|[Cc]ode", line) and not line.startswith(("error:", "failed to start")):
        remedy = "It crashed: the stack trace that follows that line names the backend."
    else:
        remedy = "Fix what that line names."
    is_start = line.startswith(("error:", "failed to start"))
    return Finding(
        id="startup_crash" if is_start else "server_died",
        kind="startup_crash" if is_start else "server_died",
        severity="critical",
        summary=f"Triton {'did not start' if is_start else 'died'}: {quoted(line[:300])}.",
        remedy=remedy,
    )
