from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.saved import restored_models, totals_of
from triton_watchdog.core.observation import (
    HostSample,
    IndexEntry,
    MetricsSample,
    ModelStats,
    Observation,
    Process,
    ServerProcess,
    TritonSample,
)


class Server:
    def __init__(self, models=None):
        self.account, self.now = Account(Observation(0), forget_after=1000, models=models or {}), 0

    def poll(
        self, count, stubs=(1,), server=1, seconds=0.0, index=None, queue=None, config=None, versions=()
    ):
        self.now += 10
        processes = tuple(Process(pid, 0, "model/m", 1, "m", is_stub=True) for pid in stubs)
        host = HostSample(ServerProcess(9, 0, (), (), "none", True, server), processes)
        stats = {} if count is None else {"m": ModelStats(count, 0, seconds, versions=versions)}
        self.account = self.account.after(
            Observation(
                self.now,
                host,
                None,
                TritonSample(None, stats, index, {"m": config} if config else {}),
                MetricsSample(queue),
            )
        )
        model = self.account.models.get("m")
        return model and (model.requests, model.loads)


def test_a_rolling_reload_is_one_load_and_loses_no_request():
    server = Server()
    polls = [server.poll(100), server.poll(200, (1, 2)), server.poll(30, (1, 2)), server.poll(90, (2,))]
    assert polls == [(100, 0), (200, 1), (230, 1), (290, 1)]


def test_a_counter_that_passes_its_old_value_between_polls_is_still_a_restart():
    server = Server()
    server.poll(0)
    server.poll(367)
    assert server.poll(377, stubs=(2,)) == (744, 1)


def test_a_respawned_stub_does_not_count_every_request_again():
    server = Server()
    server.poll(5000)
    server.poll(5100)
    assert server.poll(5200, stubs=(2,))[0] == 5200


def test_a_model_that_returns_was_loaded_but_a_restarted_server_reloaded_nothing():
    server = Server()
    server.poll(100)
    assert server.poll(None, stubs=()) == (100, 0)
    assert server.poll(5, stubs=(2,)) == (105, 1)
    assert server.poll(7, stubs=(3,), server=2) == (112, 1)


def test_each_failed_load_that_can_be_told_apart_counts():
    server = Server()
    failed, loading = (IndexEntry("m", "1", "UNAVAILABLE", "no memory"),), (IndexEntry("m", "1", "LOADING"),)
    loads = [server.poll(None, (), index=index)[1] for index in (failed, failed, loading, failed)]
    assert loads == [0, 0, 1, 1]  # the first had failed before anyone watched
    assert (
        server.poll(None, (5,), index=failed)[1] == 2
    )  # a stub came and went between two looks at the index


def test_a_slow_load_with_several_stubs_counts_once():
    server = Server()
    server.poll(9)
    server.poll(None, ())
    for stubs in ((2,), (3,), (3,), (3, 4), (3, 4)):
        server.poll(None, stubs)
    assert [server.poll(0, (3, 4))[1] for _ in range(3)] == [1, 1, 1]


def test_totals_go_on_after_the_watchdog_restarts():
    server = Server()
    server.poll(500)
    server.poll(20, stubs=(2,))
    assert Server(restored_models(totals_of(server.account), server.account.loads)).poll(25, stubs=(2,)) == (
        525,
        1,
    )


def test_without_a_queue_metric_requests_in_flight_come_from_durations_and_the_two_never_mix():
    server = Server()
    server.poll(0)
    server.poll(100, seconds=400)
    assert server.account.queues == {"m": 40}
    server.poll(200, seconds=800, queue={"m": 3})
    assert server.account.queues == {"m": 3}
    server.poll(300, seconds=1200)
    assert server.account.queues is None


def test_a_model_that_is_gone_is_forgotten():
    server = Server()
    server.poll(1)
    for _ in range(101):
        server.poll(None, ())
    assert server.account.statuses == ()


PYTHON, ONNX = {"backend": "python"}, {"backend": "onnxruntime"}
STAND_IN = PYTHON | {"parameters": {"triton_watchdog_sleep": {"string_value": "{}"}}}


def recycled(config, mark):
    return config | {"parameters": {"triton_watchdog_recycle": {"string_value": mark}}}


def test_each_load_of_an_unused_model_has_a_number_and_says_whose_it_was():
    server, loads = Server(), []
    for stubs, config, version in [
        ((), ONNX, "1"),
        ((), recycled(ONNX, "a"), "1"),
        ((), recycled(ONNX, "b"), "1"),
        ((7,), STAND_IN, "1"),
        ((7,), ONNX, "1"),
        ((), ONNX, "2"),
    ]:
        for _ in range(3):
            server.poll(0, stubs, config=config, versions=(version,))
        load = server.account.loads["m"]
        loads.append((load.number, load.by, *load.stats.versions))
    assert loads == [
        (0, None, "1"),
        (1, "recycle", "1"),
        (2, "recycle", "1"),
        (3, "sleep", "1"),
        (4, "wake", "1"),
        (5, "operator", "2"),
    ]


def test_an_old_stub_that_lingers_and_a_config_that_comes_late_are_no_further_loads():
    server = Server()
    server.poll(50, config=PYTHON)
    for stubs, config in [((1, 2), PYTHON)] * 4 + [((2,), PYTHON)] * 3 + [((2,), recycled(PYTHON, "a"))]:
        assert server.poll(0, stubs, config=config) == (50, 1)
    assert server.account.loads["m"].by == "recycle" and not server.account.loading(1e9)


def test_a_load_while_the_watchdog_was_down_counts():
    server = Server()
    server.poll(500)
    assert Server(restored_models(totals_of(server.account), server.account.loads)).poll(3, (2,)) == (503, 1)


def test_a_stub_that_died_and_was_reaped_is_dead_but_one_that_was_never_seen_is_not():
    server, two = Server(), PYTHON | {"instance_group": [{"count": 2}]}
    server.poll(5, (), config=two)
    assert server.account.dead_stubs("m") == 0
    server.poll(5, (1, 2), config=two)
    server.poll(5, (2,), config=two)
    assert server.account.dead_stubs("m") == 1
