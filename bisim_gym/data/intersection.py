"""The declarations that hold for several logs together."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bisim_gym._utils.arrays import Bools, freeze_array
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.declarations import PROBABILITY_TOLERANCE, arrays_differ
from bisim_gym.data.setting import Source

# Each key holds only together with the declaration that is its value.
DEPENDENCIES = {
    "on_policy": "baseline",
    "collection": "baseline",
    "starts_from_initial": "initial",
    "return_range": "discount",
    "relabel_rewards": "rewards",
}


class Declared(Protocol):
    """A `Setting`, or the provenance of a dataset."""

    @property
    def declarations(self) -> Mapping[str, Any]: ...

    @property
    def sources(self) -> Mapping[str, Source]: ...


def describe_task_conflict(parts: Sequence[Declared]) -> str | None:
    """Return a predicate if `parts` define different tasks, which an intersection would replace.

    A part without `initial` stands for its own start states, as does one that starts from it.
    """
    declarations = [part.declarations for part in parts]
    rewards = [d.get("rewards") if d.get("relabel_rewards") else None for d in declarations]
    if not is_unanimous(rewards):
        return (
            "differ in their relabeled rewards. Give concatenate_episodes one rewards= with "
            "relabel_rewards=True, or relabel_rewards=False for the logged rewards"
        )
    given = [each for each in declarations if "initial" in each]
    initials = [each["initial"] for each in given]
    is_implied = all(
        each.get("starts_from_initial")
        and not arrays_differ(initials[0], each["initial"], tolerance=PROBABILITY_TOLERANCE)
        for each in given
    )
    if not is_implied and not is_unanimous([each.get("initial") for each in declarations]):
        return (
            "differ in initial, the start distribution that defines a policy's value. Give "
            "concatenate_episodes one initial="
        )
    return None


def intersect_declarations(parts: Sequence[Declared]) -> tuple[dict[str, Any], dict[str, Source]]:
    """Return the declarations that hold for the concatenation of `parts`, and their sources."""
    declarations = [part.declarations for part in parts]
    names = list(dict.fromkeys(name for each in declarations for name in each))
    values: dict[str, list[Any]] = {n: [each.get(n) for each in declarations] for n in names}
    common = {name: values[name][0] for name in names if is_unanimous(values[name])}
    if "max_odds_ratio" in names:  # Omitting it would claim that there is no confounding.
        common["max_odds_ratio"] = max(filter(None, values["max_odds_ratio"]))
    for name in ("reward_range", "return_range"):
        if all(ranges := values.get(name, [None])):
            common[name] = min(low for low, _ in ranges), max(high for _, high in ranges)
    labels = [each and Abstraction(each) for each in values.get("abstraction", ())]
    if labels and "abstraction" not in common and is_unanimous(labels):
        common["abstraction"] = labels[0]  # without gaps
    if len(parts) > 1:
        for name, prerequisite in DEPENDENCIES.items():
            if prerequisite not in common and (prerequisite in names or name == "collection"):
                common.pop(name, None)
    sources = {name: _get_weakest_source(parts, name) for name in common}
    if "action_mask" in names:
        common.pop("action_mask", None)
        if (mask := _intersect_masks(parts)) is not None:
            common["action_mask"] = mask
            sources["action_mask"] = _get_weakest_source(parts, "action_mask")
    if "selected" in values.get("collection", ()):
        common["collection"], sources["collection"] = "selected", "inferred"
    return common, sources


def is_unanimous(values: Sequence[Any]) -> bool:
    """Return whether all `values` of one declaration are equal."""

    def is_equal(first: Any, second: Any) -> bool:
        if isinstance(first, Abstraction) and isinstance(second, Abstraction):
            return (
                first.gaps == second.gaps
                and is_equal(first.labels, second.labels)
                and is_equal(first.action_labels, second.action_labels)
            )
        return np.array_equal(first, second)

    return all(is_equal(values[0], value) for value in values[1:])


def _intersect_masks(parts: Sequence[Declared]) -> Bools | None:
    """Inferred masks count only if every part has one, since a part may show it to be advisory."""
    masks = [part.declarations.get("action_mask") for part in parts]
    certain = [
        mask
        for mask, part in zip(masks, parts, strict=True)
        if mask is not None and part.sources.get("action_mask") != "inferred"
    ]
    if len({None if mask is None else mask.shape for mask in certain or masks}) > 1:
        return None
    stacked = np.array(certain or masks)
    has_action = stacked.any(axis=2, keepdims=True)  # An empty row masks nothing.
    return freeze_array(np.asarray((stacked | ~has_action).all(axis=0) & has_action.any(axis=0)))


def _get_weakest_source(parts: Sequence[Declared], name: str) -> Source:
    sources = {part.sources.get(name, "inferred") for part in parts if name in part.declarations}
    return sources.pop() if len(sources) == 1 else "declared"
