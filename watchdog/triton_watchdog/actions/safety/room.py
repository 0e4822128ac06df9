"""A rolling reload holds both copies for a moment. This says whether the second one fits."""

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import HOST, Sizes, describe
from triton_watchdog.accounting.server import is_own
from triton_watchdog.actions.job import Refusal
from triton_watchdog.core.observation import MODEL_ROLE
from triton_watchdog.core.units import MIB, format_size
from triton_watchdog.triton.model_config import instance_kinds

MARGIN = 1.25  # loading peaks above the level that it settles at
BYTES_PER_FILE_BYTE = 2
LEAST_GUESS = 256 * MIB
# Their weights are in the model's folder, and they reserve no share of the GPU.
SIZED_BY_FILES = ("onnxruntime", "tensorrt", "pytorch", "openvino", "fil")


def second_copy(
    account: Account, model: str, file_bytes: float | None, *, busy: bool, on_gpu: bool = False
) -> Sizes:
    """Its size after loading if that was measured. Otherwise the least that it could be seen to hold."""
    config, load = account.config(model), account.loads[model]
    role = MODEL_ROLE + model if account.dead_stubs(model) else account.holder(model)
    held = account.held_for(model, role, on_gpu=on_gpu)
    floor = load.working_floor if busy else load.floor
    groups = config.get("instance_group", ())
    guess = max(BYTES_PER_FILE_BYTE * (file_bytes or 0), LEAST_GUESS)
    guess *= sum(group.get("count", 1) for group in groups) or 1
    stubs, is_dead = account.stubs(model), account.dead_stubs(model)
    if is_dead or (config.get("backend") == "python" and not stubs):
        # What is left of it says nothing of its size.
        known = load.floor | load.working_floor if is_dead else {}
        need = {name: size for name, size in known.items() if name in held or account.gpus_are_itemised}
        need = {name: size + guess for name, size in held.items()} | need
    else:
        need = {resource: floor.get(resource, size) for resource, size in held.items()}
    is_sized_by_files = config.get("backend") in SIZED_BY_FILES and file_bytes is not None
    for resource, size in need.items():
        if is_own(role, resource, account.gpus_are_itemised) or is_dead:
            continue
        cost = account.cost_in(model, resource)
        after_load = cost.after_load_bytes or 0 if cost else 0
        if after_load and cost and cost.basis == "measured":
            # A backend reads the model's file into memory before it builds the model from it.
            need[resource] = after_load + (file_bytes or 0 if resource == HOST else 0)
        elif is_sized_by_files:
            need[resource] = min(size, max(guess, after_load))
    return {resource: MARGIN * size for resource, size in need.items() if size}


def spare(account: Account, need: Sizes) -> Sizes:
    """What would be left with both copies loaded. A resource that cannot be read is left out."""
    return {name: account.free[name] - size for name, size in need.items() if name in account.free}


def check(account: Account, model: str, need: Sizes) -> None:
    left = spare(account, need)
    sees_a_gpu = bool(account.free.keys() - {HOST})
    if need.keys() - left.keys() or ("KIND_GPU" in instance_kinds(account.config(model)) and not sees_a_gpu):
        fix = "Give the watchdog NVML or Triton's GPU metrics; `triton-watchdog doctor` says how."
        raise Refusal("no_room", "the room for a second copy cannot be measured", fix)
    for resource, size in left.items():
        if size < 0:
            wanted, free = format_size(need[resource]), format_size(max(need[resource] + size, 0))
            problem = f"a second copy needs about {wanted} of {describe(resource)}, and {free} is free"
            raise Refusal("no_room", problem, "Free some memory or raise the limit.")
