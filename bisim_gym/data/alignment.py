"""A log under a homomorphism, with each state's actions permuted into abstract order.

The permuted log comes from an isomorphic MDP, in which a block's members agree action by action.
docs/certificate.md has the argument.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.log import Log
from bisim_gym.data.setting import Setting


def align_log(log: Log) -> Log:
    """Return `log` in abstract actions, which it caches; `log` itself if they are the same."""
    return log if log.setting.action_permutation is None else log.get_cached(_build_aligned_log)


def name_abstract_actions(n_actions: int) -> tuple[str, ...]:
    """Return the action names of an aligned log."""
    return tuple(f"abstract {action}" for action in range(n_actions))


def _build_aligned_log(log: Log) -> Log:
    setting, blocks = log.setting, log.setting.abstraction
    assert blocks is not None
    assert blocks.action_labels is not None
    tables: dict[str, Any] = {
        name: setting.align_table(table)
        for name in ("baseline", "rewards", "action_mask")
        if (table := getattr(setting, name)) is not None
    }
    names = name_abstract_actions(log.n_actions)
    actions = SpaceEncoder.from_size(log.n_actions)
    actions = replace(actions, names=names, is_closed=log.schema.actions.is_closed)
    labels = setting.align_table(blocks.action_labels)
    aligned = replace(
        setting,
        schema=replace(log.schema, actions=actions),
        abstraction=Abstraction(blocks, **blocks.gaps, action_labels=labels),
        **tables,
    )
    return replace(log, read=partial(_iterate_aligned_chunks, log, aligned), setting=aligned)


def _iterate_aligned_chunks(log: Log, aligned: Setting) -> Iterator[Episodes]:
    for chunk in log.read():
        actions = replace(chunk, setting=log.setting).abstract_actions
        yield replace(chunk, setting=aligned, arrays={**chunk.arrays, "actions": actions})
