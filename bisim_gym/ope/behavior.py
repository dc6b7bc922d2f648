"""What the declarations imply about the logged steps: the behavior policy and the returns."""

from bisim_gym._utils.arrays import Floats, compute_group_extremes
from bisim_gym.data.setting import Range, Setting


def get_behavior_table(setting: Setting) -> Floats | None:
    """Return the behavior policy over the logged states, if it is known."""
    if setting.baseline is None or not setting.is_on_policy:
        return None
    is_abstract = setting.schema.holds_blocks  # Such a log has a homomorphism's abstract actions.
    table = setting.align_table(setting.baseline) if is_abstract else setting.baseline
    return restrict_to_logged_states(setting, table)


def restrict_to_logged_states(setting: Setting, policy: Floats) -> Floats | None:
    """Return a ground `policy` by logged state; None if it varies within a logged block."""
    if not setting.schema.holds_blocks:
        return policy
    low, high = compute_group_extremes(setting.ground_to_logged, policy, setting.schema.states.size)
    return low if (high - low).max() <= 1e-12 else None


def get_return_bounds(setting: Setting) -> tuple[Range | None, bool]:
    """Return bounds on every return, and whether `rewards` must replace the logged rewards."""
    logged = setting.compute_sum_bounds(setting.sample_reward_bounds, setting.return_range)
    if setting.rewards is None or (logged and not setting.is_relabeled):
        return logged, False
    # return_range says nothing about sums of mean rewards.
    is_usable = not setting.schema.holds_blocks
    return setting.compute_sum_bounds(setting.reward_bounds, None) if is_usable else None, True
