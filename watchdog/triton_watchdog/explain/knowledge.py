"""Looks up known_leaks.toml."""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from triton_watchdog.config.server import ServerSettings
from triton_watchdog.core.observation import ModelConfig, ServerProcess
from triton_watchdog.core.words import listed, sentences
from triton_watchdog.triton.model_config import instance_groups, instance_kinds, traits

_CERTAINTY = {
    "reproduced": "",
    "documented": "",
    "inferred": "; the affected releases are inferred from the code",
    "reported": "; unverified",
}


@dataclass(frozen=True, slots=True)
class Advisory:
    id: str
    problem: str
    certainty: str
    sources: Sequence[str]
    first: str = ""
    fixed: str = ""
    seen_on: Sequence[str] = ()
    trait: str | None = None
    memory: str | None = None
    driver: str | None = None
    holder: str | None = None
    predictable: bool = False
    workaround: str = ""
    function: str | None = None

    def affects(self, release: str) -> bool:
        if self.seen_on:
            return release in self.seen_on
        return self.first <= release and (not self.fixed or release < self.fixed)

    def sentence(self, release: str) -> str:
        name = f"Triton {release}" if release != _OLDER else "This Triton"
        return f"{name} has {self.problem}" + (f", fixed in {self.fixed}." if self.fixed else ".")

    @property
    def remedy(self) -> str:
        return sentences(self.fixed and f"Upgrade Triton to {self.fixed} or later.", self.workaround)

    @property
    def citation(self) -> str:
        return f"Source: triton-inference-server, {', '.join(self.sources)}{_CERTAINTY[self.certainty]}."


_OLDER = "21.12"  # stands for every release before the table


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """What advice depends on. A saved log has none of it."""

    version: str | None = None
    configs: Mapping[str, ModelConfig] = field(default_factory=dict)  # never a stand-in's
    process: ServerProcess | None = None  # as last seen
    settings: ServerSettings = field(default_factory=ServerSettings)

    @property
    def uses_gpu(self) -> bool:
        """Whether a model's config shows that it does. A Python model can also use one without saying so."""
        return any(instance_kinds(config) & {"KIND_GPU", "KIND_MODEL"} for config in self.configs.values())

    @property
    def is_pytriton(self) -> bool:
        """The models' code then runs in the user's own program, which counts as part of the server."""
        return self.process is not None and self.process.launch == "pytriton"

    @property
    def is_strict(self) -> bool:
        """Whether one model that is not ready makes the server unready, as it does by default."""
        return self.process is None or self.process.strict_readiness

    @property
    def release(self) -> str | None:
        """The container release, such as 23.07. A version past the table counts as its last."""
        number = _version_number(self.version or "")
        if number is None:
            return None
        return max((release for version, release in _releases() if version <= number), default=_OLDER)

    def advisories(self, models: Sequence[str]) -> list[Advisory]:
        release, found = self.release, self._traits(models)
        if release is None:
            return []
        return [one for one in _advisories() if one.affects(release) and one.trait in (None, *found)]

    def advisory_in(self, functions: Sequence[str]) -> Advisory | None:
        """The known leak of this release that allocates in one of these, whatever the models' configs."""
        known = (one for one in _advisories() if one.function and self.release and one.affects(self.release))
        return next(
            (one for one in known if any(name.endswith(one.function or "") for name in functions)), None
        )

    def remedy(self, cause: str, models: Sequence[str]) -> str:
        """The first remedy in the file that fits one of these models, and that is not in place already."""
        arguments = " ".join(self.process.arguments if self.process else ())
        for remedy in _data()["remedy"]:
            if remedy["cause"] != cause or (self.release or "99") < remedy.get("since", ""):
                continue
            fitting = [
                model
                for model in models
                if remedy.get("trait") in (None, *self._traits([model]))
                and not (
                    remedy.get("unless")
                    and re.search(remedy["unless"], f"{self.configs.get(model)} {arguments}")
                )
            ]
            if fitting:
                groups = instance_groups(self.configs.get(fitting[0], {}))
                gpu = next((group["gpus"][0] for group in groups if group.get("gpus")), 0)
                return str(remedy["text"]).format(models=listed(fitting), gpu=gpu)
        return ""

    def _traits(self, models: Sequence[str]) -> set[str]:
        return {trait for model in models if model in self.configs for trait in traits(self.configs[model])}


def _version_number(version: str) -> tuple[int, ...] | None:
    match = re.match(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", version)
    number = tuple(map(int, match.groups())) if match else None
    return None if number == (0, 0, 0) else number  # a build from source may have no version


@functools.cache
def _data() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("known_leaks.toml").read_text("utf-8"))


@functools.cache
def _releases() -> list[tuple[tuple[int, ...], str]]:
    return [
        (_version_number(version) or (), f"{year}.{month:02}")
        for year, versions in _data()["releases"].items()
        for month, version in enumerate(versions, 1)
    ]


@functools.cache
def _advisories() -> list[Advisory]:
    return [Advisory(**entry) for entry in _data()["advisory"]]
