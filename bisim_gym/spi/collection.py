"""A forecast of the further data that a certificate needs. It carries no guarantee.

The constants are fitted to the cases of scripts/first_certificate.py, and
scripts/collection_forecast.py measures their error on other cases.
"""

import math

from bisim_gym.data.log import Log
from bisim_gym.ope.joint.estimate import PointEstimate
from bisim_gym.ope.policy_bounds import SumBound

CLEAR_Z_SCORE = 2.5  # An estimated gain of fewer standard errors supports no forecast.
MAX_WIDTH_RATIO = 16  # A wider bound reflects the declared range rather than the sample size.
# The log must grow by SCALE·(width/gain)^EXPONENT. The exponent is far below the 2 of a fixed
# policy's sampling error, since the policy improves too and the bound's 1/n terms dominate.
SCALE, EXPONENT = 1.3, 0.7
SELECTION_BIAS = 6  # over z²: a gain that barely exceeds the noise tends to be overestimated


def forecast_episode_count(
    log: Log, bound: SumBound, estimate: PointEstimate | None, zeta: float
) -> tuple[int | None, str]:
    """Return about how many more episodes would lift `bound` above −`zeta`, and that in words."""
    unknown = "so the amount of data needed cannot be forecast."
    if log.setting.is_confounded:
        return None, f"More data do not reduce the allowance for max_odds_ratio, {unknown}"
    if estimate is None:
        return None, f"The log supports no held-out estimate of its gain, {unknown}"
    margin, error = estimate.value + zeta, estimate.standard_error
    gain = f"Its estimated gain is {estimate.value:.4g} (standard error {error:.2g})"
    if margin < -CLEAR_Z_SCORE * error:
        return None, f"{gain}, so it appears to be worse than the baseline."
    if margin <= CLEAR_Z_SCORE * error:
        return None, f"{gain}, which is within the noise, {unknown}"
    if (ratio := max((estimate.value - bound.value) / margin, 1)) > MAX_WIDTH_RATIO:
        return None, f"{gain}, but the bound is {ratio:.3g} times as wide, {unknown}"
    growth = SCALE * ratio**EXPONENT * (1 + SELECTION_BIAS * (error / margin) ** 2)
    count = math.ceil(float(f"{log.n_episodes * (growth - 1):.2g}"))
    return count, f"{gain}; about {count:,} more episodes like these should prove it."
