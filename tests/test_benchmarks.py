"""The benchmarks run outside CI, so at least a renamed module must not go unnoticed."""

import importlib
import pkgutil

import benchmarks


def test_every_benchmark_imports():
    names = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    assert "benchmarks.overhead.__main__" in names
    for name in names:
        importlib.import_module(name)
