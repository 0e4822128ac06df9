from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.gpu_shares import FALLBACK_AFTER, Gpus
from triton_watchdog.core.observation import (
    Gpu,
    GpuSample,
    HostSample,
    MetricsSample,
    Observation,
    Process,
    ServerProcess,
    Usage,
)

HOST = HostSample(
    ServerProcess(10, 0, (), (), "none", True, 5),
    (Process(10, 0, "tritonserver", 1), Process(11, 0, "model/a", 1, "a"), Process(12, 0, "model/a", 1, "a")),
)


def gpu(index, processes):
    return Gpu(f"GPU-{index}", index=index, memory=Usage(50, 100), processes=processes)


def seen(*gpus, local=True, reported=()):
    nvml = GpuSample("570", gpus, local) if gpus else None
    return Observation(0, HOST, nvml, None, MetricsSample(None, {uuid: Usage(55, 100) for uuid in reported}))


def attribute(observation):
    attribution = Gpus().after(observation)
    return {share.uuid: share.by_role for share in attribution.shares}, [gap.name for gap in attribution.gaps]


def test_processes_are_summed_by_role_and_other_tenants_gpus_are_left_out():
    observation = seen(gpu(0, {10: 5, 11: 10, 12: 20, 99: 7}), gpu(1, {99: 50}), gpu(2, {}))
    assert attribute(observation) == ({"GPU-0": {"tritonserver": 5, "model/a": 30}}, [])


def test_a_role_with_one_unknown_process_is_unknown():
    assert attribute(seen(gpu(0, {10: 5, 11: 10, 12: None})))[0] == {"GPU-0": {"tritonserver": 5}}


def test_host_pids_that_collide_with_ours_are_not_believed():
    assert attribute(seen(gpu(0, {10: 5}), local=False)) == ({"GPU-0": {}}, ["gpu_processes"])


def test_with_empty_process_lists_tritons_metrics_say_which_gpus_are_its_own():
    assert attribute(seen(gpu(0, {}), gpu(1, {}), reported=["GPU-1"])) == ({"GPU-1": {}}, ["gpu_processes"])


def test_tritons_metrics_take_over_from_nvml_after_a_while_and_start_a_new_run():
    account, readings = Account(Observation(0)), []
    for observation in [seen(gpu(0, {}), reported=["GPU-0"]), *[seen(reported=["GPU-0"])] * FALLBACK_AFTER]:
        account = account.after(observation)
        readings.append(account.memory.readings.get("gpu/GPU-0"))
    assert [reading and reading.memory_bytes for reading in readings] == [50, None, None, 55]
    assert readings[0].process_start != readings[-1].process_start
    assert "Triton's own metrics" in account.gpus.gaps[0].detail
