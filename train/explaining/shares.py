"""Sharing effects out, so that their sum stays as it is."""

from typing import Any

import numpy as np


def adding_up(effects: np.ndarray, totals: Any) -> np.ndarray:
    """`effects` with the given sums along their last axis. Each one moves in proportion to its size."""
    sizes = np.abs(effects)
    return effects + sizes * _ratio(totals - effects.sum(axis=-1), sizes.sum(axis=-1))[..., None]


def fitted_slopes(effects: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """Each column's effect for a unit of difference, by least squares over the rows."""
    return _ratio((effects * differences).sum(axis=0), np.square(differences).sum(axis=0))


def among_terms(effects: np.ndarray, slopes: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The effects of (columns,) sums, shared among their (terms, columns) terms.

    A term gets itself times the slope, which is all of a linear model's effect. The rest goes by its square.
    """
    return slopes * terms + terms**2 * _ratio(effects - slopes * terms.sum(axis=0), (terms**2).sum(axis=0))


def through(
    effects: np.ndarray, slopes: np.ndarray, shifts: np.ndarray, matrix: Any
) -> tuple[np.ndarray, np.ndarray]:
    """From the effects and slopes of x @ `matrix` to those of x, which lies `shifts` from its mean.

    It equals `among_terms` of shifts[:, None] * matrix, summed over the columns. `matrix` may be sparse.
    """
    shifts, squares, own_slopes = (
        shifts.astype(np.float32),
        matrix * matrix,
        matrix @ slopes.astype(np.float32),
    )
    rates = _ratio(effects - slopes * (shifts @ matrix), shifts**2 @ squares).astype(np.float32)
    return own_slopes * shifts + shifts**2 * (squares @ rates), own_slopes


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    """0 where `bottom` is next to nothing."""
    return top / np.where(np.abs(bottom) > 1e-25, bottom, np.inf)
