"""A log from a table, with its declarations, which may be tables too."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bisim_gym._utils.errors import DataError, MissingDeclarationError
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import VALIDATORS, Setting, list_missing_declarations
from bisim_gym.io.tables import composite, episodes
from bisim_gym.io.tables.alignment import AXES, get_array_size
from bisim_gym.io.tables.augmented import list_augmented_roles
from bisim_gym.io.tables.columns import Column
from bisim_gym.io.tables.declarations import open_declarations
from bisim_gym.io.tables.labels import Kind, build_encoder, encode_identifiers
from bisim_gym.io.tables.table import ColumnMapping, Table, open_table
from bisim_gym.io.tables.text import normalize_label, normalize_number
from bisim_gym.io.tables.unused_columns import reject_similar_headers, reject_synonyms

ORDER_ROLES = ("episode", "step", "next_state", "terminated", "truncated")
SPELLING_HINT = "Write them alike, or list both in {}_names if they differ."


def load_table_log(
    source: Any,
    *,
    columns: ColumnMapping | None = None,
    bins: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    policy: Any = None,
    **declarations: Any,
) -> tuple[Episodes, dict[str, Any]]:
    """Read a log from a file, a DataFrame or a dict. See docs/tables.md.

    Args:
        source: A table with one row for each step.
        columns: Maps roles to the table's headers, or to None to omit a role. Omitting `episode`
            declares that the rows are unordered transitions.
        bins: The inner edges of numeric state columns.
        encoding: The encoding of every text file of this call. The default is UTF-8.
        policy: A policy to be evaluated on the log. The spaces include its states and actions,
            and those of the other declarations, without being closed by them.
        **declarations: The other `DataKeywords`.

    Returns:
        The episodes, and the declarations that remain to be merged, with their tables opened.

    >>> load_table_log({"episode": [0, 0], "state": [0, 1], "action": [0, 0], "reward": [0, 1],
    ...                 "next_state": [1, 2], "terminated": [False, True]})[0]
    <Episodes 2 steps in 1 episodes, 3 states, 1 actions>
    """
    horizon = declarations.get("horizon", math.inf)
    required = ("action", "reward") if horizon == 1 else ("state", "action", "reward")
    optional = ("state",) * (horizon == 1) + (*ORDER_ROLES, "propensity")
    table = open_table(source, required, optional, columns, encoding=encoding)
    columns = columns or {}
    layout = composite.build_layout(table, columns, bins)
    for kind in AXES:
        if f"{kind}_names" not in declarations:  # A declared name is always a name.
            composite.validate_parts(table, kind, layout.get_columns(kind))
    table = composite.combine_columns(table, layout)
    has_one_step_rows = horizon == 1 and not table.get_columns("episode", "step")
    reject_synonyms(table, columns, "propensity")
    if not has_one_step_rows:
        _validate_roles(table, columns, declarations)
    is_closing, step_columns = episodes.split_closing_rows(table)
    if has_one_step_rows and is_closing.any():
        raise table["action"].build_error(int(is_closing.argmax()))

    roles = list_augmented_roles(horizon, declarations.get("history_length"))
    declarations = open_declarations(declarations, encoding, layout, roles)
    mentions = declarations | open_declarations({"policy": policy}, encoding, layout, roles)
    state_columns = table.get_columns("state", *["next_state"] * (not has_one_step_rows))
    # An array may be over the augmented states, so its length does not give the state count.
    states = _build_space("state", state_columns, mentions, uses_arrays=not roles)
    if states.size == layout.state.combination_count:
        states = replace(states, is_closed=True)
    actions = _build_space("action", [step_columns["action"]], mentions, uses_arrays=True)
    holds_blocks = layout.state.has_bins and horizon != 1
    schema = DatasetSchema(states, actions, holds_blocks=holds_blocks, layout=layout)
    if isinstance(baseline := declarations.get("baseline"), Table) and "state" in baseline:
        _validate_action_spelling(baseline, step_columns["action"], actions)
    if isinstance(mask := declarations.get("action_mask"), Table):
        for kind, encoder, logged in zip(
            AXES, (states, actions), (state_columns, [step_columns["action"]]), strict=True
        ):
            if encoder.names and not encoder.has_declared_order:
                names = {text for column in logged for text in column.categories.texts}
                _reject_respelling(mask, kind, set(mask[kind].categories.texts) - names, names)

    step_arrays = episodes.parse_step_arrays(step_columns, actions)
    if layout.state.has_bins:
        step_arrays["raw_values"] = composite.read_raw_values(table, layout.state)[~is_closing]
    if has_one_step_rows:
        starts, arrays, is_ordered = episodes.assemble_one_step_episodes(table, states, step_arrays)
    else:
        order = _get_order_declaration(columns, declarations.get("collection"))
        starts, arrays, is_ordered = episodes.assemble_episodes(
            table, states, step_arrays, is_closing, order, horizon
        )
    if not is_ordered:  # Only this column then shows that a time limit cut episodes short.
        reject_synonyms(table, columns, "truncated")
    sources = {"abstraction": "inferred"} if holds_blocks else {}
    setting = Setting(replace(schema, is_ordered=is_ordered), sources=sources)  # type: ignore[arg-type]
    # The encoders already hold the sizes and names, which may have come from a one-shot iterator.
    for name in ("n_states", "n_actions", "state_names", "action_names"):
        declarations.pop(name, None)
    return Episodes(setting, starts, arrays), declarations


def _build_space(
    kind: Kind, columns: list[Column], mentions: Mapping[str, Any], *, uses_arrays: bool
) -> SpaceEncoder:
    # A table without states is one action, which must be among those of the log.
    tables = [value for value in mentions.values() if isinstance(value, Table) and "state" in value]
    return build_encoder(
        kind,
        columns + [column for table in tables for column in table.get_columns(kind)],
        size=mentions.get(f"n_{kind}s"),
        names=mentions.get(f"{kind}_names"),
        array_size=get_array_size(mentions, AXES.index(kind)) if uses_arrays else 0,
    )


def _get_order_declaration(columns: ColumnMapping, collection: object) -> episodes.OrderDeclaration:
    if columns.get("episode", "") is None:
        return "unordered"
    return "unknown" if collection in (None, "selected") else "ordered"


def _validate_roles(table: Table, columns: ColumnMapping, declarations: Mapping[str, Any]) -> None:
    """Reject a table that lacks `terminated`, or has an unmapped column that must not be lost."""
    can_terminate = VALIDATORS["can_terminate"](
        "can_terminate", declarations.get("can_terminate", True)
    )
    if "terminated" not in table and can_terminate and not _reaches_horizon(table, declarations):
        missing = [
            f"{table.name} has no column 'terminated', which tells termination from a time "
            "limit. Add it, map it with columns={'terminated': ...}, or pass "
            "can_terminate=False if no episode can terminate."
        ]
        if not (table.get_columns("next_state", "episode", "step") or "collection" in declarations):
            missing.append(
                f"It {episodes.MISSING_ORDER} If each row is an episode, pass horizon=1."
            )
        raise MissingDeclarationError(" ".join(missing + list_missing_declarations(declarations)))
    if "next_state" not in table:  # No chain of states then checks the order of the rows.
        reject_similar_headers(table, columns, ORDER_ROLES)


def _reaches_horizon(table: Table, declarations: Mapping[str, Any]) -> bool:
    """Return whether every episode has `horizon` steps, so that none needs a flag."""
    if (horizon := declarations.get("horizon", math.inf)) == math.inf or "episode" not in table:
        return bool(horizon == 1)
    episode_ids = np.unique(encode_identifiers(table["episode"]), return_inverse=True)[1]
    return bool(np.bincount(episode_ids, ~table["action"].is_missing).min() >= horizon)


def _validate_action_spelling(baseline: Table, actions: Column, encoder: SpaceEncoder) -> None:
    """Reject a baseline whose actions would count as new ones only by their spelling."""
    if encoder.has_declared_order:
        return
    logged, listed = (
        {text if text in (encoder.names or ()) else normalize_number(text) for text in texts}
        for texts in (actions.categories.texts, baseline["action"].categories.texts)
    )
    if not logged & listed:
        raise DataError(
            f"{baseline.name} has none of the log's actions: it has {min(listed)!r}, and the log "
            f"has {min(logged)!r}. {SPELLING_HINT.format('action')}"
        )
    _reject_respelling(baseline, "action", listed - logged, logged - listed)


def _reject_respelling(table: Table, kind: Kind, new_names: set[str], logged: set[str]) -> None:
    """Reject any of the `new_names` in `table` that resembles a `logged` name."""
    spellings = {normalize_label(name): name for name in sorted(logged)} if new_names else {}
    for name in sorted(new_names):
        if similar := spellings.get(normalize_label(name)):
            raise DataError(
                f"{table.name} has the {kind} {name!r}, and the log has {similar!r}. "
                + SPELLING_HINT.format(kind)
            )
