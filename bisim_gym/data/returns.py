"""Discounted sums of rewards along episodes."""

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import compile_kernel
from bisim_gym.data.episodes import Episodes


def compute_returns_to_go(
    episodes: Episodes, discount: float, boundaries: Ints | None = None
) -> Floats:
    """Compute the discounted return from each step to its episode's end, shape (N,).

    `boundaries`, if given, replace `episodes.starts`: each sum stops at the next boundary.
    """
    returns = episodes.rewards.copy()
    _accumulate_returns(
        returns, np.array(episodes.starts if boundaries is None else boundaries), discount
    )
    return returns


@compile_kernel
def _accumulate_returns(returns: Floats, boundaries: Ints, discount: float) -> None:
    for segment in range(len(boundaries) - 1):
        for step in range(boundaries[segment + 1] - 2, boundaries[segment] - 1, -1):
            returns[step] += discount * returns[step + 1]
