"""Host memory: Triton's processes, watched clients, the container and /dev/shm."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import psutil

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.errors import SourceError
from triton_watchdog.core.observation import (
    CLIENT_ROLE,
    MODEL_ROLE,
    SERVER_ROLE,
    Gap,
    HostSample,
    Process,
    ServerProcess,
    TritonSample,
    Usage,
)
from triton_watchdog.core.words import listed
from triton_watchdog.samplers import command_lines
from triton_watchdog.samplers.cgroup import Cgroup, counter
from triton_watchdog.samplers.discovery import ServerFinder
from triton_watchdog.samplers.procfs import Entry, Memory, ProcessTable, read_number
from triton_watchdog.samplers.shared_pages import SharedPages
from triton_watchdog.samplers.shm import SharedMemory
from triton_watchdog.samplers.source import Sampler
from triton_watchdog.triton import arguments

MAX_PROCESSES = 2000

_NO_PROCESS_FIX = (
    "Start Triton, or share its PID namespace (Kubernetes: shareProcessNamespace: true; Docker: --pid). "
    "If it is visible but not recognised, pass --pid."
)
_NO_LIMIT = Gap(
    "cgroup",
    "Triton's cgroup cannot be read, so its container's use, limit and OOM kills are unknown.",
    "Pass --memory-limit, or run the watchdog as Triton's user or with CAP_SYS_PTRACE.",
)
_NO_OOM_COUNT = Gap(
    "oom_kills",
    "Triton's cgroup is read through its process, so an OOM kill of the server itself cannot be confirmed.",
    "After a death, look for OOMKilled in `kubectl describe pod` or `docker inspect`.",
)
_RSS_ONLY = Gap(
    "rss",
    "This kernel gives only a process's whole RSS, as gVisor does, so cached files count as memory in use.",
    "Nothing: growth is still seen, but sizes are too high and the time left is too short.",
)
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


class HostSampler(Sampler[HostSample]):
    def __init__(
        self, settings: ServerSettings, proc: Path = Path("/proc"), cgroups: Path = Path("/sys/fs/cgroup")
    ) -> None:
        self._settings = settings
        self._proc = proc
        self._cgroup_mounts = cgroups
        self._table = ProcessTable(proc)
        self._finder = ServerFinder(settings, self._table)
        self._shared_pages = SharedPages(self._table)
        self._patterns = [(client_role(pattern), re.compile(pattern)) for pattern in settings.watch_process]
        self._boot_time = counter(proc / "stat", "btime") or int(psutil.boot_time())
        self._server: ServerProcess | None = None
        self._cgroup: Cgroup | None = None  # outlives the server, to tell whether it was OOM-killed
        self._shm: SharedMemory | None = None
        self._has_huge_pages = HUGE_PAGES.exists() and "[always]" in HUGE_PAGES.read_text()
        self._stub_models: dict[tuple[str, ...], str | None] = {}
        self._group_models: Mapping[str, str] = {}  # by the name of an instance group
        self._named_with: Mapping[str, str] = {}
        self._configs: Mapping[str, object] = {}
        self._shared_groups: list[str] = []

    def follow(self, host: HostSample | None, triton: TritonSample | None) -> bool:
        if triton and triton.configs and triton.configs != self._configs:
            self._configs = triton.configs
            models = defaultdict(set)
            for model, config in triton.configs.items():
                for group in config.get("instance_group", ()):
                    models[str(group.get("name"))].add(model)
            self._group_models = {name: min(owners) for name, owners in models.items() if len(owners) == 1}
            self._shared_groups = sorted(models.keys() - self._group_models.keys())
        return True

    def sample(self, *, fresh: bool) -> HostSample:
        if not self._proc.is_dir():
            raise SourceError("There is no /proc.", "Host memory can be watched only on Linux.", "missing")
        self._table.scan(fresh=fresh or self._finder.is_searching)
        entry = self._finder.server()
        family = self._table.family(self._finder.root(entry)) if entry else []
        clients = self._clients({member.pid for member in family})
        if len(family) + len(clients) > MAX_PROCESSES:
            raise SourceError(f"More than {MAX_PROCESSES} processes to watch.", "Narrow --watch-process.")
        sizes = self._shared_pages.sizes((*family, *(client for client, _ in clients)))
        members = self._family_processes(family, sizes)
        watched = [self._process(one, role, sizes) for one, role in clients if one.pid in sizes]
        server = self._server_process(entry) if entry else None
        cgroup = self._cgroup if entry else None
        container = cgroup.usage() if cgroup else None
        machine, shm = psutil.virtual_memory(), self._shm if entry else None
        limit_file = self._settings.memory_limit_file
        limit = read_number(limit_file) if limit_file else None
        gaps = self._gaps(server, container, [*members, *watched])
        gaps += (_RSS_ONLY,) * any(one.has_files for one in sizes.values())
        if limit_file and not limit:
            detail = f"{limit_file} (--memory-limit-file) holds no number of bytes, so that limit is unknown."
            gaps += (
                Gap("limit_file", detail, "Mount a downwardAPI volume with Triton's limits.memory there."),
            )
        return HostSample(
            server=server,
            processes=(*members, *watched),
            available_bytes=machine.available,
            container=container,
            container_is_shared=bool(cgroup and self._has_other_programs(cgroup, family)),
            container_oom_kills=self._cgroup.oom_kills() if self._cgroup else None,
            machine_oom_kills=counter(self._proc / "vmstat", "oom_kill"),
            shm=shm.usage() if shm else None,
            client_containers=self._client_containers(watched),
            gaps=gaps,
            spare_threads=cgroup.spare_threads() if cgroup else None,
            total_bytes=machine.total,
            limit_bytes=limit,
            orphaned_regions=shm.orphans(self._table.entries.values()) if shm else {},
            has_huge_pages=self._has_huge_pages,
            major_faults=self._table.major_faults(entry.pid) if entry else None,
        )

    def _server_process(self, entry: Entry) -> ServerProcess:
        if self._server is None or self._server.identity != entry.identity:
            self._server = ServerProcess(
                pid=entry.pid,
                start=self._start(entry),
                start_ticks=entry.start_ticks,
                arguments=arguments.without_keys(entry.arguments),
                repositories=self._repositories(entry),
                control_mode=arguments.option(entry.arguments, "--model-control-mode", "none").lower(),
                strict_readiness=arguments.is_on(entry.arguments, "--strict-readiness"),
                launch=self._finder.launch(entry),
            )
            self._cgroup = None
            self._shm = SharedMemory(self._as_seen_by(entry, "/dev/shm"), self._server)
        if self._cgroup is None:
            self._cgroup = Cgroup.of(entry.pid, self._proc, self._cgroup_mounts)
        return self._server

    def _repositories(self, entry: Entry) -> tuple[str, ...]:
        if self._settings.model_repository:
            return (str(self._settings.model_repository),)
        written = arguments.repositories(entry.arguments)
        return tuple(path if "://" in path else str(self._as_seen_by(entry, path)) for path in written)

    def _as_seen_by(self, entry: Entry, path: str) -> Path:
        """A path in the process's file system: the same one if it is ours too, else the way through /proc.

        Links in it stay unresolved, since a deployment may point them elsewhere later.
        """
        is_absolute = path.startswith("/")
        base = self._proc / str(entry.pid) / ("root" if is_absolute else "cwd")
        theirs = base / path.lstrip("/")
        try:
            theirs.stat()
        except OSError:
            return Path(path) if is_absolute else theirs
        try:
            ours = base.readlink() / path
            return ours if ours.samefile(theirs) else theirs
        except OSError:
            return theirs

    def _family_processes(self, family: list[Entry], sizes: Mapping[int, Memory]) -> list[Process]:
        groups = self._group_models
        known = self._stub_models if groups is self._named_with else {}
        self._named_with = groups
        self._stub_models = {
            stub.arguments: known.get(stub.arguments) or command_lines.stub_model(stub, groups)
            for stub in filter(command_lines.is_stub, family)
        }
        roles: dict[int, str] = {}
        processes = []
        for member in family:
            role, model = roles.get(member.parent, SERVER_ROLE), None
            # A worker that a model forks looks like its stub, but is no instance.
            is_stub = command_lines.is_stub(member) and role == SERVER_ROLE
            if is_stub and (model := self._stub_models[member.arguments]):
                role = MODEL_ROLE + model
            roles[member.pid] = role
            processes.append(self._process(member, role, sizes, model, is_stub=is_stub))
        return processes

    def _clients(self, taken: set[int]) -> list[tuple[Entry, str]]:
        if not self._patterns:
            return []
        clients = []
        for entry in self._table.entries.values():
            command = " ".join(entry.arguments)
            # A watchdog's own command line holds the pattern, as may that of the shell that started it.
            if entry.pid in taken or os.getpid() in (entry.pid, entry.parent) or "--watch-process" in command:
                continue
            role = next((role for role, pattern in self._patterns if pattern.search(command)), None)
            if role:
                clients.append((entry, role))
        return clients

    def _process(
        self,
        entry: Entry,
        role: str,
        sizes: Mapping[int, Memory],
        model: str | None = None,
        *,
        is_stub: bool = False,
    ) -> Process:
        memory = sizes.get(entry.pid)
        size, peak, shared = (memory.total, memory.peak, memory.shared) if memory else (None, None, 0)
        return Process(
            entry.pid,
            self._start(entry),
            role,
            size,
            model,
            not memory,
            is_stub,
            entry.start_ticks,
            peak,
            shared,
        )

    def _start(self, entry: Entry) -> float:
        return self._boot_time + entry.start_ticks / os.sysconf("SC_CLK_TCK")

    def _has_other_programs(self, cgroup: Cgroup, family: list[Entry]) -> bool:
        """An entry-point script is Triton's own; a CI runner that also runs other things is not."""
        own = {member.pid for member in (*family, *self._table.ancestors(family[0]))}
        return bool(cgroup.members() - own)

    def _client_containers(self, clients: list[Process]) -> dict[str, Usage]:
        pids = {client.role: client.pid for client in clients}
        cgroups = {role: Cgroup.of(pid, self._proc, self._cgroup_mounts) for role, pid in pids.items()}
        return {role: usage for role, cgroup in cgroups.items() if cgroup and (usage := cgroup.usage())}

    def _gaps(
        self, server: ServerProcess | None, container: Usage | None, processes: list[Process]
    ) -> tuple[Gap, ...]:
        gaps = list(self._shared_pages.gaps)
        if server is None:
            gaps.append(
                Gap("process", f"{self._finder.problem} Its host memory is unknown.", _NO_PROCESS_FIX)
            )
        elif container is None and not (self._settings.memory_limit or self._settings.memory_limit_file):
            gaps.append(_NO_LIMIT)
        elif self._cgroup and self._cgroup.is_through_process:
            gaps.append(_NO_OOM_COUNT)
        found = {process.role for process in processes}
        if unnamed := [name for name in self._shared_groups if MODEL_ROLE + name in found]:
            detail = f"Several models have an instance group named {listed(unnamed)}, and are watched as one."
            gaps.append(Gap("instance_groups", detail, "Remove `name` from their instance_group."))
        gaps += [
            Gap(
                role,
                f"No process matches --watch-process {pattern.pattern}.",
                "The pattern is searched for in whole command lines, in the watchdog's PID namespace.",
            )
            for role, pattern in self._patterns
            if role not in found
        ]
        return tuple(gaps)


def client_role(pattern: str) -> str:
    """Named after the pattern, since `python` would name half the clients in the world."""
    words = re.findall(r"[\w-]+(?:\.[\w-]+)*", re.sub(r"\\[A-Za-z]", " ", pattern).replace("\\", ""))
    return CLIENT_ROLE + ("-".join(words) or "client")
