"""Lower bounds on values that are at least their own backup."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.linalg.lapack import dposv

from bisim_gym._utils.arrays import Floats

type Backup = Callable[[Floats], Floats]

MAX_BACKUPS = 3000
ANDERSON_DEPTH = 8  # of Anderson's acceleration
MAX_STALLED_BACKUPS = 12  # backups without progress, before it restarts
TOLERANCE = 1e-6  # of the value range


def bound_fixed_point(
    backup: Backup, size: int, discount: float, value_range: tuple[float, float]
) -> tuple[Floats, bool]:
    """A lower bound on every V in `value_range` with V ≥ backup(V), and whether it is final.

    `backup` must not exceed a monotone map T with T(V − t) ≥ T(V) − γt for t ≥ 0, for which also
    V ≥ T(V). An unfinished bound is valid too (Lemma 3 of docs/certificate.md).
    """
    low, high = value_range
    bound = np.full(size, low)
    if discount == 1:
        for _ in range(MAX_BACKUPS):
            previous, bound = bound, np.maximum(bound, backup(bound))
            if (bound - previous).max() <= 10 * TOLERANCE * (high - low):
                return bound, True
        return bound, False
    for values, image, converged in _iterate_backups(backup, size, discount, value_range):
        excess = max((values - image).max(), 0)
        bound = np.maximum(bound, image - discount * excess / (1 - discount))
        if converged:
            return bound, True
    return bound, False


def estimate_fixed_point(
    backup: Backup, size: int, discount: float, value_range: tuple[float, float]
) -> Floats:
    """Roughly the fixed point of `backup`, for proposing policies. It proves nothing."""
    steps = _iterate_backups(backup, size, min(discount, 0.99), value_range, 30 * TOLERANCE)
    return min(islice(steps, MAX_BACKUPS // 10), key=lambda s: np.abs(s[1] - s[0]).max())[1]


def _iterate_backups(
    backup: Backup,
    size: int,
    discount: float,
    value_range: tuple[float, float],
    tolerance: float = TOLERANCE,
) -> Iterator[tuple[Floats, Floats, bool]]:
    """Yield trial values, their backup and whether they have converged, by Anderson acceleration.

    When that stalls, plain backups from the best trial take over for a while; they always gain.
    """
    low, high = value_range
    images, residuals = np.empty((2, ANDERSON_DEPTH, size))  # circular buffers
    values = best = np.full(size, low)
    least, stalled, plain, stored = np.inf, 0, 0, 0
    for _ in range(MAX_BACKUPS):
        image, row = np.maximum(backup(values), low), stored % ANDERSON_DEPTH
        images[row], residuals[row] = image, image - values
        error = np.abs(residuals[row]).max()
        converged = error <= tolerance * (1 - discount) * (high - low)
        yield values, image, converged
        if converged:
            return
        if error < least:
            best, least, stalled = image, error, 0
        stalled += 1
        if stalled > MAX_STALLED_BACKUPS:
            values, stalled, plain, stored = best, 0, MAX_STALLED_BACKUPS, 0
            continue
        plain, stored = plain - 1, stored + 1
        if plain < 0:
            image = _extrapolate_images(images[:stored], residuals[:stored]).clip(low, high)
        values = image


def _extrapolate_images(images: Floats, residuals: Floats) -> Floats:
    """The affine combination of the images whose residuals combine to the least."""
    gram, ones = residuals @ residuals.T, np.ones((len(residuals), 1))
    gram.ravel()[:: len(gram) + 1] *= 1 + 1e-10
    _, weights, is_singular = dposv(gram, ones)
    weights = ones if is_singular else weights
    return np.asarray(weights[:, 0] @ images / weights.sum())
