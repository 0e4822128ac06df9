"""Simulated servers whose memory grows for known causes, in named sets of families."""

import zlib
from collections.abc import Iterator

import numpy as np

from benchmarks.scenarios import real, shapes, standard, steps, varied
from benchmarks.scenarios.server import Case, Family, Server

SETS = {
    "standard": standard.FAMILIES,
    "steps": steps.FAMILIES,
    "varied": varied.FAMILIES,
    "shapes": shapes.FAMILIES,
}


def simulate(family: Family, seed: int, number: int = 0) -> Server:
    """A family's name is part of its seed, so adding a family changes no other trace."""
    server = family(np.random.default_rng([seed, number, zlib.crc32(family.__name__.encode())]))
    server.truth = {"family": family.__name__, **server.truth}
    return server


def simulate_set(name: str, seed: int, per_family: int) -> Iterator[tuple[str, Server]]:
    """Each server with a file name, which is shuffled so that it does not give the cause away."""
    cases = [(family, number) for family in SETS[name] for number in range(per_family)]
    for place, (family, number) in zip(
        np.random.default_rng(seed).permutation(len(cases)), cases, strict=True
    ):
        yield f"{place:03}.csv", simulate(family, seed, number)


def cases(name: str, seed: int, per_family: int) -> Iterator[Case]:
    """Of one of `SETS`, or of `real`, whose size is fixed."""
    if name == "real":
        return real.cases(seed)
    return ((server.trace(file), server.truth) for file, server in simulate_set(name, seed, per_family))
