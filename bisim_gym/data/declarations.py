"""The one merge of new declarations into a `Setting`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, freeze_array
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_choice
from bisim_gym.abstraction.partition import Abstraction, as_abstraction
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import VALIDATORS, Setting, Source
from bisim_gym.mdp.model import MDP

GAP_KEYWORDS = ("eta", "reward_gap", "l1_gap")
SCHEMA_KEYWORDS = ("n_states", "n_actions", "state_names", "action_names", "block_names")
DECLARATION_KEYWORDS = (*VALIDATORS, *GAP_KEYWORDS, *SCHEMA_KEYWORDS)
PROBABILITY_TOLERANCE = 1e-6  # Distributions that are nearer than this count as equal.


def measure_declarations(mdp: MDP) -> dict[str, Any]:
    """Return the declarations that hold for any log of `mdp`."""
    return {
        "discount": mdp.discount,
        "reward_range": mdp.reward_range,
        "initial": mdp.initial,
        "starts_from_initial": True,
        "can_terminate": mdp.can_terminate,
    } | ({} if mdp.action_mask is None else {"action_mask": mdp.action_mask})


def merge_declarations(
    setting: Setting, declarations: Mapping[str, Any], source: Source = "declared"
) -> Setting:
    """Return `setting` with those `declarations` that are not None.

    Declarations of different things commute, and none implies another. A declaration that
    *changes* the task discards the earlier ones that described the previous task, unless they are
    given again in the same call.
    """
    for name in declarations:
        validate_choice("The keyword", name, DECLARATION_KEYWORDS)
    given = {name: value for name, value in declarations.items() if value is not None}
    if not given:
        return setting
    given["rewards"], has_finite_reward = split_masked_rewards(given.get("rewards"))
    given = {name: value for name, value in given.items() if value is not None}
    updates = {name: VALIDATORS[name](name, given[name]) for name in VALIDATORS if name in given}
    _validate_horizon_change(setting, updates.get("horizon", setting.horizon))
    if setting.finite_horizon:  # can_terminate=False describes the steps before the last.
        updates.pop("can_terminate", None)
    updates = _find_invalidated(setting, updates) | updates
    if abstraction := _merge_abstraction(setting, updates, given):
        updates["abstraction"] = abstraction
    masks = [mask for mask in (updates.get("action_mask"), has_finite_reward) if mask is not None]
    if "abstraction" in given and abstraction and (labels := abstraction.action_labels) is not None:
        masks += [labels >= 0] if labels.min() < 0 else []
    if masks:
        given["action_mask"] = updates["action_mask"] = _intersect_masks(setting, masks)
    if (source if masks else setting.sources.get("action_mask")) == "inferred":
        updates["action_mask"] = _discard_advisory_mask(setting, updates)
    sources = {
        name: source if name in given else setting.sources.get(name, source)
        for name, value in (setting.declarations | updates).items()
        if value is not None
    }
    schema = _merge_schema(setting, abstraction, given)
    return replace(setting, schema=schema, sources=sources, **updates)


def _validate_horizon_change(setting: Setting, horizon: float | None) -> None:
    """A finite horizon changes the states, so only `augment_log` sets one."""
    if horizon != setting.horizon and (setting.finite_horizon or horizon != math.inf):
        raise ValidationError(
            f"horizon={horizon} cannot replace these data's horizon={setting.horizon} here. Give a "
            "finite horizon once, to load or improve."
        )


def split_masked_rewards(rewards: Any) -> tuple[Any, Bools | None]:
    """Return `rewards` with the least finite one in place of −∞, and the mask that −∞ declares."""
    with suppress(TypeError, ValueError, OverflowError):  # Its validator reports a malformed array.
        table = np.asarray(rewards)
        if table.ndim == 2 and not (mask := table != -np.inf).all():
            return np.where(mask, rewards, table[mask].min()), mask
    return rewards, None


def _intersect_masks(setting: Setting, masks: list[Bools]) -> Bools | None:
    """A new mask can only mask further pairs, except that it replaces an inferred one."""
    if setting.action_mask is not None and not setting.has_inferred_mask:
        masks = [setting.action_mask, *masks]
    if len(shapes := {mask.shape for mask in masks}) > 1:
        raise ValidationError(
            f"action_mask, rewards and the data must have one shape, not {sorted(shapes)}."
        )
    mask: Bools = np.all(masks, axis=0)
    if (is_emptied := np.any(masks, axis=2).all(axis=0) & ~mask.any(axis=1)).any():
        raise ValidationError(
            f"action_mask, rewards of -inf and the data's own mask together mask every action of "
            f"state {is_emptied.argmax()}. Allow one action in all of them."
        )
    is_trivial = mask.all() and mask.shape == setting.schema.policy_shape
    return None if is_trivial else freeze_array(mask)


def _discard_advisory_mask(setting: Setting, updates: Mapping[str, Any]) -> Bools | None:
    """Return the inferred mask; None if the baseline takes a masked action, as Taxi permits."""
    mask: Bools | None = updates.get("action_mask", setting.action_mask)
    baseline = updates.get("baseline", setting.baseline)
    if mask is None or baseline is None or baseline.shape != mask.shape:
        return mask
    return None if baseline[~mask].any() else mask


def _find_invalidated(setting: Setting, updates: Mapping[str, Any]) -> dict[str, Any]:
    """Return replacements for the earlier declarations that `updates` make obsolete."""
    invalidated: dict[str, Any] = {}
    for table, dependent in (("baseline", "on_policy"), ("initial", "starts_from_initial")):
        if arrays_differ(
            getattr(setting, table), updates.get(table), tolerance=PROBABILITY_TOLERANCE
        ):
            invalidated[dependent] = None
    relabels = updates.get("relabel_rewards", setting.relabel_rewards) and (
        "rewards" in updates or setting.rewards is not None
    )
    changes_rewards = bool(relabels) != setting.is_relabeled or (
        relabels and arrays_differ(setting.rewards, updates.get("rewards"), tolerance=0)
    )
    if changes_rewards or setting.discount not in (None, updates.get("discount", setting.discount)):
        invalidated["return_range"] = None
        if blocks := setting.abstraction:
            invalidated["abstraction"] = Abstraction(blocks, **blocks.gaps | {"diameter": None})
    return invalidated


def arrays_differ(old: Floats | None, new: Floats | None, *, tolerance: float) -> bool:
    """Return whether both arrays are given, and differ by more than `tolerance`."""
    if old is None or new is None:
        return False
    return old.shape != new.shape or bool(np.abs(old - new).max() > tolerance)


def _merge_abstraction(
    setting: Setting, updates: Mapping[str, Any], given: Mapping[str, Any]
) -> Abstraction | None:
    abstraction: Abstraction | None = updates.get("abstraction", setting.abstraction)
    if setting.schema.holds_blocks and (stored := setting.abstraction) and abstraction:
        identity = np.arange(stored.n_blocks)
        if np.array_equal(abstraction.labels, identity) and abstraction.action_labels is None:
            # Gaps, declared for the logged blocks.
            abstraction = Abstraction(stored, **abstraction.gaps)
        elif (
            abstraction.n_blocks != stored.n_blocks
            or not np.array_equal(stored.action_labels, abstraction.action_labels)  # type: ignore[arg-type]
            or not (
                np.array_equal(stored.labels, abstraction.labels)
                or np.array_equal(stored.labels, identity)
            )
        ):
            raise ValidationError(
                f"The data hold {stored.n_blocks} blocks alone, and were observed through another "
                "abstraction than abstraction=. Give the one that they were observed through."
            )
    if not (gaps := {name: given[name] for name in GAP_KEYWORDS if name in given}):
        return abstraction
    if abstraction is None:
        raise ValidationError(
            f"{' and '.join(gaps)} would describe an abstraction. Give abstraction=."
        )
    return Abstraction(abstraction, **abstraction.gaps | gaps)


def _merge_schema(
    setting: Setting, abstraction: Abstraction | None, given: Mapping[str, Any]
) -> DatasetSchema:
    schema = setting.schema
    states, blocks = schema.ground_states, schema.blocks
    if abstraction and schema.holds_blocks and abstraction.n_states != states.size:
        states = SpaceEncoder.from_size(abstraction.n_states)  # first told what the blocks contain
    elif abstraction and not schema.holds_blocks:
        as_abstraction(abstraction, states.size)
        stored = setting.abstraction
        if not (stored and np.array_equal(stored.labels, abstraction.labels)):
            blocks = SpaceEncoder.from_size(abstraction.n_blocks)
    n_states = given.get("n_states")
    if schema.holds_blocks and n_states == schema.states.size:
        n_states = None
    return replace(
        schema,
        ground_states=_declare_space("state", states, n_states, given.get("state_names")),
        actions=_declare_space(
            "action", schema.actions, given.get("n_actions"), given.get("action_names")
        ),
        blocks=blocks and _declare_space("block", blocks, None, given.get("block_names")),
    )


def _declare_space(kind: str, encoder: SpaceEncoder, size: int | None, names: Any) -> SpaceEncoder:
    """A declared size or list of names closes the space."""
    if size is None and names is None:
        return encoder
    if size not in (None, encoder.size):
        raise ValidationError(
            f"n_{kind}s={size}, but these data have {encoder.size} {kind}s. For a table, give "
            f"n_{kind}s when it is loaded."
        )
    if names is None:
        return replace(encoder, is_closed=True)
    names = tuple(map(str, names))
    if len(names) != encoder.size:
        raise ValidationError(
            f"{kind}_names has {len(names)} entries, but the data have {encoder.size} {kind}s."
        )
    if encoder.names not in (None, names):
        raise ValidationError(
            f"These data were loaded with other {kind}_names, or in another order. Load them "
            f"again with {kind}_names=."
        )
    return replace(encoder, names=names, is_closed=True, has_declared_order=True)
