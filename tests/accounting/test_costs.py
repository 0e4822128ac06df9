"""Charging a shared process's memory to models, on made-up samples."""

from dataclasses import dataclass, field

import pytest

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.charges import MOST_CHARGES
from triton_watchdog.accounting.costs import SERVER, CostState, CostTracker
from triton_watchdog.accounting.suspects import with_suspect
from triton_watchdog.core.observation import (
    HostSample,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    ServerThread,
    TritonSample,
)
from triton_watchdog.core.units import KIB, MIB
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.storage.codec import decode, encode

PAGE = 4 * KIB


@dataclass
class Model:
    thread: int
    requests: int = 0
    compute: float = 0
    busy: float = 0
    faults: int = 0
    held: int = 0
    config: dict = field(default_factory=lambda: {"backend": "onnxruntime"})


class Server:
    def __init__(self, *names, has_threads=True):
        self.models, self.stubs, self.buffers, self.time, self.threads = {}, {}, 0, 0, 0
        self.has_threads, self.costs = has_threads, CostTracker(CostState())
        self.other_threads, self.file_bytes, self.account = {}, {}, Account(Observation(0))
        for name in names:
            self.load(name, 0)
        self.sample()

    def load(self, name, size):
        self.threads += 1
        self.models[name] = Model(self.threads, held=size)

    def run(self, name, seconds=0.01, keeps=0, frees=0, finishes=True, page=PAGE):
        model = self.models[name]
        model.busy, model.held = model.busy + seconds, model.held + keeps
        model.faults += keeps // page + frees // PAGE
        if finishes:
            model.requests, model.compute = model.requests + 1, model.busy

    def sample(self, times=1, each=lambda: None):
        for _ in range(times):
            each()
            self.time += 10
            models = self.models.items()
            level = 100 * MIB + self.buffers + sum(model.held for model in self.models.values())
            stubs = [
                Process(2, 0, f"model/{name}", size, name, is_stub=True, start_ticks=2, peak_bytes=size + MIB)
                for name, size in self.stubs.items()
            ]
            host = HostSample(
                ServerProcess(1, 0, (), (), "explicit", True, 1),
                (Process(1, 0, "tritonserver", level), *stubs),
            )
            stats = {
                name: ModelStats(one.requests, 0, one.compute, one.compute, one.requests)
                for name, one in models
            }
            triton = TritonSample("2.51.0", stats, (), {name: one.config for name, one in models})
            threads = {one.thread: ServerThread(one.busy, one.faults) for _, one in models}
            threads = threads | self.other_threads if self.has_threads else None
            seen = Observation(
                self.time, host, triton=triton, threads=threads, model_file_bytes=self.file_bytes
            )
            self.account = self.account.after(seen)
            self.result = self.costs.costs(self.account)

    def retained(self):
        sizes = {name: round(cost.retained_bytes / MIB) for name, cost in self.costs.state.host.items()}
        return {name: size for name, size in sizes.items() if size}

    def blamed(self, verdict):
        series = with_suspect(SeriesReport(SERVER, verdict=verdict), self.costs.state.stacks[SERVER])
        return series.suspect, series.candidates


def test_faults_separate_steps_whose_counts_are_the_same():
    server = Server("first", "second")
    server.run("first", 0.3, keeps=MIB)
    server.run("second", 2, keeps=499 * MIB)
    server.sample(3)
    assert server.retained() == {"second": 500}
    assert server.blamed("retention") == ("second", ("second",))


def test_without_threads_steps_that_ran_together_are_candidates():
    server = Server("first", "second", "idle", has_threads=False)
    server.run("first", 0.3)
    server.run("second", 2, keeps=500 * MIB)
    server.sample(4)
    assert server.retained() == {}
    assert server.blamed("retention") == (None, ("first", "second"))


def test_without_threads_an_unusually_slow_request_singles_out_its_model():
    server = Server("ocr", "steady", has_threads=False)
    server.sample(5, lambda: [server.run("ocr"), server.run("steady")])
    server.run("ocr", 2, keeps=500 * MIB)
    server.sample(4, lambda: server.run("steady"))
    assert server.retained() == {"ocr": 500}


def test_a_rise_during_a_long_request_waits_for_it_and_spares_the_busy_model():
    server = Server("slow", "busy")
    server.sample(6, lambda: [server.run("slow", 10, keeps=100 * MIB, finishes=False), server.run("busy")])
    assert server.retained() == {}
    server.run("slow", 1)
    server.sample(3, lambda: server.run("busy"))
    assert server.retained() == {"slow": 600}


def test_faults_that_show_a_sample_before_their_memory_do_not_pass_for_churn():
    server = Server("ocr", "busy")
    server.run("ocr", 0.001, frees=3 * MIB, finishes=False)
    server.sample(1, lambda: server.run("busy", frees=8 * KIB))
    server.run("ocr", 1, keeps=400 * MIB)
    server.sample(4, lambda: server.run("busy", frees=64 * KIB))
    assert server.retained() == {"ocr": 400}


def test_the_last_of_several_requests_in_a_row_is_matched_from_the_start_of_the_first():
    server = Server("ocr", "busy")
    for keeps in (100 * MIB, 100 * MIB):
        server.run("ocr", 2)
        server.run("ocr", 8, keeps=keeps, finishes=False)
        server.sample(1, lambda: server.run("busy"))
    server.run("ocr", 1, keeps=200 * MIB)
    server.sample(4, lambda: server.run("busy"))
    assert server.retained() == {"ocr": 400}


def test_a_long_request_is_not_taken_for_a_model_with_the_same_total_compute_time():
    server = Server("slow", "busy")
    server.sample(20, lambda: [server.run("slow", 1), server.run("busy", 2)])
    server.sample(3, lambda: [server.run("slow", 10, keeps=100 * MIB, finishes=False), server.run("busy", 2)])
    server.sample(2, lambda: [server.run("slow", 1), server.run("busy", 2)])
    assert server.retained() == {"slow": 300}


def test_steps_with_similar_compute_times_are_separated_only_by_an_exact_fit():
    server = Server("first", "second")
    server.sample(20, lambda: [server.run("first", 1), server.run("second", 1.3, keeps=5 * MIB)])
    assert server.blamed("leak") == ("second", ("second",))
    server = Server("first", "second")
    server.sample(20, lambda: [server.run("first", 1), server.run("second", 1.05, keeps=5 * MIB)])
    assert server.blamed("leak") == (None, ("first", "second"))


def test_a_model_that_faults_without_keeping_is_not_blamed_for_anothers_leak():
    server = Server("churns", "leaks")
    server.sample(
        20, lambda: [server.run("churns", 1, frees=400 * MIB), server.run("leaks", 0.1, keeps=5 * MIB)]
    )
    assert server.blamed("leak") == ("leaks", ("leaks",))


def test_an_old_pool_is_not_blamed_for_a_new_leak():
    server = Server("pool", "leaks")
    server.run("pool", 2, keeps=900 * MIB)
    server.sample(200, lambda: [server.run("pool", 1), server.run("leaks", 0.1, keeps=MIB)])
    assert server.blamed("leak") == ("leaks", ("leaks",))
    assert server.retained() == pytest.approx({"pool": 900, "leaks": 200}, abs=2)
    assert len(server.costs.state.stacks[SERVER]) <= MOST_CHARGES


def test_buffers_that_come_and_go_move_nothing_between_models():
    server = Server("pool", "busy")
    server.run("pool", 2, keeps=300 * MIB)
    server.sample(3)
    for buffers in [10, 30, 50, 0] * 50:
        server.buffers = buffers * MIB
        server.sample(1, lambda: server.run("busy"))
    assert server.retained() == {"pool": 300}


def test_a_load_is_measured_across_samples_and_a_reload_frees_only_the_pool():
    server = Server("busy")
    server.sample(2, lambda: server.run("busy"))
    for server.buffers in (100 * MIB, 450 * MIB, 500 * MIB, 500 * MIB):
        server.sample(1, lambda: server.run("busy"))
    server.buffers = 0
    server.load("new", 250 * MIB)
    server.sample(2)
    server.run("new", 2, keeps=400 * MIB)
    server.sample(3)
    server.load("new", 250 * MIB)
    server.sample(2)
    cost = server.costs.state.host["new"]
    assert (cost.after_load_bytes, cost.peak_bytes, cost.retained_bytes) == (250 * MIB, 650 * MIB, 0)
    assert cost.basis == "measured"
    assert server.result.needed_host_bytes == (100 + 650 + 250) * MIB


def test_charges_outlive_a_restart_of_the_watchdog():
    server = Server("pool", "other")
    server.run("pool", 2, keeps=300 * MIB)
    server.sample(3)
    server.costs = CostTracker(decode(CostState, encode(server.costs.state)))
    server.sample(3)
    assert server.retained() == {"pool": 300}


def started_before_the_watchdog(kind="KIND_CPU", stolen=0):
    """`pool` has kept 600 MiB. A thread that receives requests has touched 200 MiB, and kept none."""
    server = Server("pool", "other")
    server.costs, server.file_bytes = CostTracker(CostState()), {"pool": MIB, "other": MIB}
    server.other_threads = {100: ServerThread(0.5, 200 * MIB // PAGE)}
    server.run("pool", 20, keeps=600 * MIB)
    server.run("other", 3)
    for model in server.models.values():
        model.config["instance_group"] = [{"kind": kind}]
    server.models["pool"].busy *= 1 - stolen
    return server


@pytest.mark.parametrize("stolen", [0, 0.3, 0.6])
def test_an_earlier_pool_is_estimated_though_a_hypervisor_stole_time_from_its_thread(stolen):
    server = started_before_the_watchdog(stolen=stolen)
    server.sample()
    assert server.retained() == {"pool": 600}


def test_a_model_whose_thread_also_ran_a_long_warm_up_is_not_charged_for_another_thread():
    server = started_before_the_watchdog()
    server.models["pool"].busy *= 3
    server.sample()
    assert server.retained() == {"pool": 600}


def test_a_model_that_waits_for_its_gpu_is_not_charged_for_the_nearest_thread():
    server = started_before_the_watchdog("KIND_GPU", stolen=0.99)
    server.sample()
    assert server.retained() == {}


def test_an_earlier_pool_is_estimated_though_the_first_samples_of_threads_are_late():
    server = started_before_the_watchdog()
    server.has_threads = False
    server.sample(2)
    server.has_threads = True
    server.sample()
    assert server.retained() == {"pool": 600}


def test_a_python_model_costs_what_its_stub_holds_and_keeps_that_cost_while_asleep():
    server = Server()
    server.load("tagger", 0)
    server.models["tagger"].config, server.stubs = {"backend": "python"}, {"tagger": 200 * MIB}
    server.sample()
    server.run("tagger")
    server.stubs["tagger"] += 50 * MIB
    server.sample()
    cost = server.costs.state.host["tagger"]
    assert (cost.after_load_bytes, cost.peak_bytes, cost.retained_bytes) == (200 * MIB, 251 * MIB, 50 * MIB)
    server.models["tagger"].config = {"backend": "python", "parameters": {"triton_watchdog_sleep": {}}}
    server.stubs["tagger"] = 36 * MIB
    server.sample(2)
    cost = server.costs.state.host["tagger"]
    assert (cost.after_load_bytes, cost.retained_bytes, cost.basis) == (200 * MIB, 0, "measured")


HUGE_PAGE = 2 * MIB


def test_with_huge_pages_a_pool_goes_to_the_only_model_with_enough_faults():
    server = Server("pool", "small")
    server.run("pool", 2, keeps=500 * MIB, page=HUGE_PAGE)
    server.run("small", 0.3, keeps=200 * KIB)
    server.sample(4)
    assert server.retained() == {"pool": 500}


def test_with_huge_pages_a_neighbour_with_more_faults_is_only_a_candidate():
    server = Server("pool", "busy")
    server.run("pool", 2, keeps=500 * MIB, page=HUGE_PAGE)
    server.run("busy", 0.3, frees=40 * MIB)
    server.sample(12)
    assert server.retained() == {}
    assert server.blamed("retention") == (None, ("busy", "pool"))


def test_huge_pages_that_the_kernel_makes_by_itself_are_no_models():
    server = Server("busy")
    for server.buffers in range(0, 320 * MIB, 16 * MIB):
        server.sample(1, lambda: server.run("busy"))
    server.sample(12, lambda: server.run("busy"))
    assert server.retained() == {}
