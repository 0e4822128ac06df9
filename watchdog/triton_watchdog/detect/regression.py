"""Least squares for noise that wanders, choosing a few columns out of many."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from triton_watchdog.core.samples import Floats, Indices, Mask

_TINY = 1e-12  # columns have length 1, so less than this is rounding


def whiten(columns: Floats, persistence: float) -> Floats:
    """Takes out the level, and the share of each bin's noise that carries over into the next."""
    columns = columns - columns[0]
    columns[1:] -= persistence * columns[:-1]
    level = np.full(len(columns), 1 - persistence)
    level[0] = (1 - persistence**2) ** 0.5
    return without(columns, level)


def without(columns: Floats, column: Floats) -> Floats:
    """What is left of each column once `column` has explained all it can."""
    left: Floats = columns - column[:, None] * (column @ columns / max(float(column @ column), _TINY))
    return left


def squares(columns: Floats) -> Floats:
    total: Floats = np.einsum("ij,ij->j", columns, columns)
    return total


class Candidates(NamedTuple):
    """Columns that may explain a series. Each is used only if it removes `worth` of what is unexplained."""

    columns: Floats | Mask
    worth: float
    either_sign: bool = False  # whether they may also explain a fall; others only add memory


class Regression:
    """Explains `values` by the best of the first group of candidates, and by at most `most` others."""

    def __init__(self, values: Floats, groups: Sequence[Candidates], most: int, persistence: float) -> None:
        counts = [group.columns.shape[1] for group in groups]
        self.groups = [slice(*edges) for edges in pairwise(accumulate(counts, initial=0))]
        columns = [values[:, None], *(group.columns for group in groups)]
        joined: Floats = np.concatenate(columns, axis=1, dtype=np.float64)
        white = whiten(joined, persistence)
        self._lengths = np.sqrt(np.maximum(squares(white), _TINY))
        self._columns, self._white = joined[:, 1:], white / self._lengths
        worth, either_sign = np.array([group[1:] for group in groups]).T.repeat(counts, axis=1)
        shares, left = _choose(self._white, counts[0], worth, -either_sign, most)
        self.chosen, lengths = list(shares), self._lengths
        self.misfit = float(left @ left * lengths[0] ** 2)  # the squared error
        self.weights = np.zeros(len(worth))
        solved: dict[int, float] = {}
        for column, share in reversed(shares.items()):
            solved[column] = share.item(0) - sum(share.item(1 + i) * weight for i, weight in solved.items())
            self.weights[column] = solved[column] * lengths.item(0) / lengths.item(1 + column)

    def part(self, columns: slice) -> Floats:
        """What these candidates add to the fit in each bin."""
        return self._columns[:, columns] @ self.weights[columns]

    def misfits_in_place_of(self, column: int, others: slice) -> Floats:
        """The squared error left if each of the `others` took the place of a chosen column."""
        rest = self._beside(column)
        values, columns = rest[:, 0], rest[:, 1:][:, others]
        explained = np.maximum(values @ columns, 0) ** 2 / np.maximum(squares(columns), _TINY)
        misfits: Floats = np.maximum(values @ values - explained, 0) * self._lengths[0] ** 2
        return misfits

    def certainty(self, column: int, rivals: slice | Indices) -> float:
        """A chosen column's weight in standard errors, beside whichever one of the `rivals` harms it most."""
        rest = self._beside(column)
        values, lead = rest[:, 0], rest[:, 1 + column]
        others = np.column_stack([np.zeros(len(rest)), rest[:, 1:][:, rivals]])
        others = others / np.sqrt(np.maximum(squares(others), _TINY))
        length = max(float(lead @ lead), _TINY)
        weight = values @ lead / length
        own = np.maximum(length - (lead @ others) ** 2, _TINY)
        beside_rival = (values @ lead - (values @ others) * (lead @ others)) / own
        noise = max(float(values @ values - weight**2 * length), _TINY) / max(
            len(rest) - len(self.chosen) - 1, 1
        )
        return float((np.minimum(beside_rival, weight) * np.sqrt(own / noise)).min())

    def _beside(self, column: int) -> Floats:
        """Everything, less what the other chosen columns explain."""
        rest = self._white
        for other in self.chosen:
            if other != column:
                rest = without(rest, rest[:, 1 + other])
        return rest


def _choose(
    white: Floats, leads: int, worth: Floats, other_sign: Floats, most: int
) -> tuple[dict[int, Floats], Floats]:
    """Adds the most useful candidate in turn. The lead is chosen afresh each time, and comes last.

    Gives for each chosen column how much of it was taken out of every other, and what is left of the values.
    """
    shares: dict[int, Floats] = {}
    while True:
        lengths, agreement = squares(white), white[:, 0] @ white
        own = lengths[1 : 1 + leads]
        lead = int(np.where(own > _TINY, agreement[1 : 1 + leads] / np.sqrt(own + _TINY), -np.inf).argmax())
        along = white[:, 1 + lead] @ white
        share = along / max(along.item(1 + lead), _TINY)
        if len(shares) == most:
            break
        # What would be left once the lead has explained all it can.
        left, agreement = np.maximum(lengths - along * share, 0) + _TINY, (agreement - along[0] * share)[1:]
        gains = np.maximum(agreement, agreement * other_sign) ** 2 / (left[1:] * left[0])
        best = int((gains * (gains >= worth)).argmax())
        if gains[best] < worth[best]:
            break
        shares[best] = white[:, 1 + best] @ white / max(lengths.item(1 + best), _TINY)
        white = white - white[:, 1 + best, None] * shares[best]
    shares.setdefault(lead, share)
    return shares, white[:, 0] - white[:, 1 + lead] * share[0]
