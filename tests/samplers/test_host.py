"""The real parsers, over /proc and /sys trees that the tests write."""

import os
import shutil
from unittest.mock import Mock

import psutil
import pytest

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import TritonSample, Usage
from triton_watchdog.core.units import GIB, KIB
from triton_watchdog.samplers.host import HostSampler, client_role

SERVER = ["/opt/tritonserver/bin/tritonserver", "--model-repository=/models"]


def stub(path, instance="x_0_0"):
    return [
        "/opt/backends/python/triton_python_backend_stub",
        path,
        "shm",
        "1",
        "1",
        "10",
        "lib",
        "3",
        instance,
        "DEFAULT",
    ]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))


class Machine:
    def __init__(self, root):
        self.proc, self.cgroups = root / "proc", root / "cgroup"
        write(self.proc, {"stat": "btime 1700000000\n", "vmstat": "oom_kill 2\n", "self/net/dev": ""})

    def run(self, pid, arguments, parent=1, start=100, anon=100, cgroup="0::/", contained=False, fork=False):
        folder = self.proc / str(pid)
        shutil.rmtree(folder, ignore_errors=True)
        name = arguments[0].rpartition("/")[2][:15]
        memory = f"RssAnon:\t{anon} kB\nRssFile:\t9999 kB\nRssShmem:\t20 kB\nVmSwap:\t3 kB\n"
        stat = f"{pid} ({name}) S {parent} 0 0 0 0 {0x40 * fork} {'0 ' * 12}{start} 0"
        write(
            folder, {"stat": stat, "cmdline": "\0".join(arguments) + "\0", "status": memory, "cgroup": cgroup}
        )
        (folder / "net").mkdir()
        if contained:
            (folder / "net/dev").touch()
        else:
            os.link(self.proc / "self/net/dev", folder / "net/dev")

    def zombify(self, pid):
        stat = (self.proc / str(pid) / "stat").read_text()
        write(self.proc / str(pid), {"stat": stat.replace(") S", ") Z"), "cmdline": "", "status": "State: Z"})

    def sampler(self, **settings):
        sampler = HostSampler(ServerSettings(**settings), self.proc, self.cgroups)
        return lambda: sampler.sample(fresh=True)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def roles(sample):
    return {process.pid: process.role for process in sample.processes}


def test_stubs_and_their_workers_belong_to_their_model(machine):
    machine.run(10, SERVER)
    machine.run(11, stub("/models/a (b)/1/model.py"), parent=10)
    machine.run(12, stub("/models/a (b)/1/model.py"), parent=11, fork=True)
    machine.run(13, stub("/tmp/folderAb3xYz/2/model.py", "from_s3_0_1"), parent=10)
    machine.run(14, ["helper"], parent=10)
    machine.run(15, stub("/models/strangers/1/model.py"))
    sample = machine.sampler()()
    assert roles(sample) == {
        10: "tritonserver",
        11: "model/a (b)",
        12: "model/a (b)",
        13: "model/from_s3",
        14: "tritonserver",
    }
    assert {process.pid for process in sample.processes if process.is_stub} == {11, 13}
    # The stubs' shared memory is mapped in the server too, and counts only for them.
    assert [process.memory_bytes for process in sample.processes[:2]] == [103 * KIB, 123 * KIB]
    assert (sample.server.repositories, sample.server.control_mode) == (("/models",), "none")


def test_every_mpi_rank_is_watched_and_the_one_with_http_is_the_server(machine):
    machine.run(9, ["mpirun", "-n", "1", *SERVER])
    machine.run(10, [*SERVER, "--allow-http=false"], parent=9)
    machine.run(11, [*SERVER, "--model-control-mode", "explicit", "--strict-readiness=false"], parent=9)
    sample = machine.sampler()()
    assert (sample.server.pid, set(roles(sample))) == (11, {9, 10, 11})
    assert (sample.server.control_mode, sample.server.strict_readiness) == ("explicit", False)


def test_the_port_and_the_network_namespace_choose_among_servers(machine):
    machine.run(10, SERVER, contained=True)
    machine.run(20, [*SERVER, "--http-port", "9000"])
    machine.run(30, SERVER)
    assert machine.sampler()().server.pid == 30
    assert machine.sampler(triton_url="127.0.0.1:9000")().server.pid == 20
    assert machine.sampler(triton_url="127.0.0.1:9100")().server is None
    assert machine.sampler(triton_url="192.0.2.1:8000")().server is None
    assert machine.sampler(pid=10)().server.pid == 10


def test_two_containers_on_the_same_port_are_a_named_ambiguity(machine):
    machine.run(10, SERVER, contained=True)
    machine.run(20, SERVER, contained=True)
    sample = machine.sampler()()
    assert sample.server is None
    assert "10, 20" in sample.gaps[0].detail
    assert "--pid" in sample.gaps[0].fix


def test_a_reused_pid_is_not_the_server_and_the_restarted_one_is_found(machine):
    machine.run(10, SERVER)
    sample = machine.sampler(pid=10)
    assert sample().server.pid == 10
    machine.run(10, ["postgres"], start=500)
    assert (sample().server, sample().processes) == (None, ())
    machine.run(44, SERVER, start=600)
    assert sample().server.pid == 44


def test_a_zombie_stub_keeps_its_model_and_has_no_memory(machine):
    machine.run(10, SERVER)
    machine.run(11, stub("/models/rank/1/model.py"), parent=10)
    sample = machine.sampler()
    sample()
    machine.zombify(11)
    dead = sample().processes[1]
    assert (dead.model, dead.zombie, dead.memory_bytes) == ("rank", True, None)


def v2(members="10\n", limit="max"):
    stat = "anon 5\nactive_file 7\ninactive_file 1000\n"
    return {
        "cgroup.procs": members,
        "memory.current": GIB + 1007,
        "memory.max": limit,
        "memory.stat": stat,
        "memory.events": "oom 4\noom_kill 3\n",
    }


def test_cgroup_v2_takes_the_tightest_ancestor_and_notices_strangers(machine):
    machine.run(10, SERVER, cgroup="0::/pod/triton")
    write(machine.cgroups / "pod", {"memory.max": 2 * GIB})
    write(machine.cgroups / "pod/triton", v2(limit=4 * GIB))
    sample = machine.sampler()
    assert (sample().container, sample().container_oom_kills) == (Usage(GIB, 2 * GIB), 3)
    assert not sample().container_is_shared
    write(machine.cgroups / "pod/triton", {"cgroup.procs": "10\n77\n"})
    assert sample().container_is_shared


@pytest.mark.parametrize(
    ("cgroup", "folder", "names"),
    [
        ("0::/", "", ("memory.current", "memory.max", "")),
        ("4:memory:/", "memory", ("memory.usage_in_bytes", "memory.limit_in_bytes", "total_")),
    ],
)
def test_cached_weights_are_not_in_use_however_recently_they_were_read(machine, cgroup, folder, names):
    used, limit, prefix = names
    machine.run(10, SERVER, cgroup=cgroup)
    stat = f"{prefix}inactive_file {GIB}\n{prefix}active_file {9 * GIB}\n"
    write(
        machine.cgroups / folder, {"cgroup.procs": "10", used: 15 * GIB, limit: 16 * GIB, "memory.stat": stat}
    )
    assert machine.sampler()().container == Usage(5 * GIB, 16 * GIB)


def test_a_limit_that_is_resized_in_place_is_followed(machine, tmp_path):
    machine.run(10, SERVER)
    sample = machine.sampler(memory_limit_file=tmp_path / "limit")
    assert [gap.name for gap in sample().gaps] == ["limit_file"]
    for size in (16 * GIB, 4 * GIB):
        (tmp_path / "limit").write_text(str(size))
        assert (sample().limit_bytes, sample().gaps) == (size, ())


def test_on_gvisor_the_whole_rss_counts_and_a_gap_says_so(machine):
    machine.run(10, SERVER)
    write(
        machine.proc / "10",
        {"status": "Name:\ttritonserver\nVmSize:\t9000 kB\nVmRSS:\t700 kB\nVmData:\t80 kB\n"},
    )
    sample = machine.sampler(memory_limit="1Gi")()
    assert (sample.server.pid, sample.processes[0].memory_bytes) == (10, 700 * KIB)
    assert [gap.name for gap in sample.gaps] == ["rss"]


def test_cgroup_v1_without_a_limit(machine):
    machine.run(10, SERVER, cgroup="5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/")
    files = {"cgroup.procs": "10", "memory.usage_in_bytes": GIB + 9, "memory.limit_in_bytes": 2**63 - 4096}
    write(machine.cgroups / "memory", files | {"memory.stat": "inactive_file 1\ntotal_inactive_file 9\n"})
    assert machine.sampler()().container == Usage(GIB, None)


def test_a_sidecar_reads_tritons_cgroup_and_never_its_own(machine):
    machine.run(10, SERVER, cgroup="0::/../triton.scope")
    write(machine.cgroups, v2(members="99\n", limit=KIB))
    blind = machine.sampler()()
    assert (blind.container, [gap.name for gap in blind.gaps]) == (None, ["cgroup"])
    write(machine.proc / "10/root/sys/fs/cgroup", v2(limit=8 * GIB))
    assert machine.sampler()().container == Usage(GIB, 8 * GIB)


def test_watched_clients_are_named_after_the_pattern_and_a_watchdog_is_never_one(machine):
    machine.run(20, ["python", "ingest.py"])
    machine.run(21, ["triton-watchdog", "run", "--watch-process", "ingest.py"])
    sample = machine.sampler(watch_process=(r"ingest\.py", "absent"))()
    assert roles(sample) == {20: "process/ingest.py"}
    assert [gap.name for gap in sample.gaps] == ["process", "process/absent"]
    assert client_role(r"^python3?\s+.*worker") == "process/python3-worker"


def rollup(anonymous, pss):
    return f"0-1 [rollup]\nPss_Anon: {pss} kB\nAnonymous: {anonymous} kB\nSwap: 3 kB\nSwapPss: 3 kB\n"


def model_kib(sample):
    return sum(process.memory_bytes for process in sample.processes if process.role == "model/m") / KIB


def forked_model(machine):
    machine.run(10, SERVER)
    machine.run(11, stub("/models/m/1/model.py"), parent=10, anon=1000)
    for pid in (12, 13):
        machine.run(pid, stub("/models/m/1/model.py"), parent=11, anon=1000, fork=True)


def test_forked_workers_add_up_to_their_pss_and_growth_shows_before_it_is_read_again(machine):
    forked_model(machine)
    for pid in (11, 12, 13):  # 900 are shared among the three
        write(machine.proc / str(pid), {"smaps_rollup": rollup(1000, 400)})
    sample = machine.sampler()
    assert model_kib(sample()) == 1200 + 3 * 3 + 20
    machine.run(13, stub("/models/m/1/model.py"), parent=11, anon=1500, fork=True)
    assert model_kib(sample()) == 1700 + 3 * 3 + 20
    shutil.rmtree(machine.proc / "12")
    assert model_kib(sample()) == 1600 + 2 * 3 + 20


def test_without_pss_a_worker_counts_what_it_has_gained_and_that_is_a_gap(machine):
    forked_model(machine)
    sample = machine.sampler()
    assert model_kib(sample()) == 1023
    machine.run(13, stub("/models/m/1/model.py"), parent=11, anon=1500, fork=True)
    machine.run(14, ["ffmpeg"], parent=11, anon=77)
    assert model_kib(sample()) == 1023 + 500 + 100
    assert "forked_workers" in {gap.name for gap in sample().gaps}


def test_pytritons_program_is_part_of_the_server_and_its_token_is_not_kept(machine):
    machine.run(9, ["python", "serve.py"])
    prefix = "--backend-config=python,shm-region-prefix-name=pytrtion9-ab"
    machine.run(
        10, [*SERVER, prefix, "--http-restricted-api", "statistics:triton-access-token=hush"], parent=9
    )
    sample = machine.sampler()()
    assert (sample.server.launch, roles(sample)) == ("pytriton", {9: "tritonserver", 10: "tritonserver"})
    assert "hush" not in repr(sample)


LISTENER = (
    "sl local remote st queues timer retransmits uid\n0: 0100007F:{port:04X} 0:0 0A 0:0 0:0 0 {user} 0 1\n"
)


@pytest.mark.parametrize(
    ("parent", "port", "user", "url", "found"),
    [
        (10, 9000, 7, "127.0.0.1:9000", True),
        (10, 9000, 7, "127.0.0.1:8000", True),  # HTTP is off, and the URL is the default
        (10, 9000, 7, "127.0.0.1:9001", False),
        (10, 8000, 8, "127.0.0.1:8000", False),  # another user's program has the port
        (5, 9000, 7, "127.0.0.1:9000", False),  # an orphan
    ],
)
def test_the_parent_of_a_stub_is_the_server_if_the_port_may_be_its(
    machine, monkeypatch, parent, port, user, url, found
):
    monkeypatch.setattr(psutil, "Process", Mock(side_effect=psutil.AccessDenied))
    machine.run(parent, ["python3", "main.py"])
    machine.run(11, stub("/models/llm/1/model.py"), parent=parent)
    status = (machine.proc / f"{parent}/status").read_text() + "Uid:\t7\t7\t7\t7\n"
    write(machine.proc / str(parent), {"status": status, "net/tcp": LISTENER.format(port=port, user=user)})
    assert (machine.sampler(triton_url=url)().server is not None) == found


def test_a_stub_from_cloud_storage_is_named_through_its_instance_group(machine):
    machine.run(10, SERVER)
    for pid, instance in enumerate(["fast_1", "resnet_50_0", "gpu_0"], 11):
        machine.run(pid, stub("/tmp/folderAb3xYz/1/model.py", instance), parent=10)
    groups = {"ocr": "fast", "resnet_50": "resnet_50_0", "a": "gpu", "b": "gpu"}
    configs = {model: {"instance_group": [{"name": name}]} for model, name in groups.items()}
    sampler = HostSampler(ServerSettings(), machine.proc, machine.cgroups)
    sampler.follow(sampler.sample(fresh=True), TritonSample(None, {}, configs=configs))
    sample = sampler.sample(fresh=True)
    assert {one.pid: one.model for one in sample.processes[1:]} == {11: "ocr", 12: "resnet_50", 13: "gpu"}
    assert "instance_groups" in {gap.name for gap in sample.gaps}


def test_the_tightest_thread_limit_of_the_cgroup_gives_the_spare_threads(machine):
    machine.run(10, SERVER, cgroup="0::/pod/triton")
    write(machine.cgroups / "pod", {"pids.max": 1024, "pids.current": 1000})
    write(machine.cgroups / "pod/triton", v2() | {"pids.max": "max", "pids.current": 900})
    assert machine.sampler()().spare_threads == 24
