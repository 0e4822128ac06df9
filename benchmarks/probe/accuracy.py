"""Asks each model once, as the daemon would, and compares the answer with the known cause."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.support.probe import ProbedTriton
from tests.support.traffic import Traffic
from triton_watchdog.core.diagnosis import Diagnosis

from .cases import MARK, Case

AT_ONCE = 5
WATCH_SECONDS = 8


@dataclass(frozen=True)
class Outcome:
    case: Case
    diagnosis: Diagnosis
    failed_requests: int

    @property
    def is_right(self) -> bool:
        found = self.diagnosis
        has_line = self.case.holder is None or bool(found.line and found.line.text.endswith(MARK))
        is_right = found.cause in self.case.causes and found.holder == self.case.holder and has_line
        return is_right and not self.failed_requests


def diagnose(cases: Sequence[Case], version: str, libraries: Path) -> Iterator[Outcome]:
    for start in range(0, len(cases), AT_ONCE):
        group = cases[start : start + AT_ONCE]
        models, rates = [one.model for one in group], {one.model.name: one.rate for one in group if one.rate}
        with (
            tempfile.TemporaryDirectory() as folder,
            ProbedTriton(Path(folder), models, version, libraries=libraries) as triton,
        ):
            for name in rates:
                triton.infer(name)
            with Traffic(triton, rates) as traffic, ThreadPoolExecutor(AT_ONCE) as pool:
                time.sleep(max(one.warm_up for one in group))
                asked = [pool.submit(triton.diagnose, model.name, WATCH_SECONDS) for model in models]
            for case, answer in zip(group, asked, strict=True):
                yield Outcome(case, answer.result(), traffic.failed[case.model.name])
