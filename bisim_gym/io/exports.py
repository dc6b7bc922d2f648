"""Policies as tables, and episodes for d3rlpy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.files import PathLike, write_atomically
from bisim_gym._utils.validation import import_optional, require_memory, require_type
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.layout import ColumnLayout
from bisim_gym.io.serialization import require_decision
from bisim_gym.io.tables.columns import import_arrow
from bisim_gym.io.tables.text import escape_formula
from bisim_gym.spi.decision import Decision


def export_policy(decision: Decision, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the policy to a .csv or .parquet file, which `load_policy` reads back.

    Each pair has a row, with the columns state, action and probability. A log with several state
    or action columns, or with bins, gives its own columns instead. A `horizon` adds the column
    step, and a `history_length` the column history.

    In CSV, a name that a spreadsheet would run as a formula gets a leading apostrophe. If the
    decision has `fallback_states`, a boolean column fallback marks their rows.

    Args:
        decision: The result of a learner or of `certify`.
        path: The file. The write completes or leaves nothing.
        overwrite: Whether to replace an existing file.

    Raises:
        ValidationError: `decision.policy` is None, or `path` has another suffix.
        FileExistsError: `path` exists and `overwrite` is False.
    """
    policy, layout = require_policy(decision), decision.inputs.layout.for_policies
    states, actions = np.indices(policy.shape, np.int32).reshape(2, -1)
    parts = [
        *_decode_states(decision, layout.state, states),
        decode_columns(layout.action, decision.action_names, actions),
        {"probability": policy.ravel()},
    ]
    if decision.fallback_states:
        parts.append({"fallback": np.isin(states, decision.fallback_states)})
    columns = {header: column for part in parts for header, column in part.items()}
    if len(columns) < len(headers := [header for part in parts for header in part]):
        raise ValidationError(f"The policy's headers {headers} repeat. Rename the log's column.")
    write_table(columns, path, overwrite=overwrite)


def require_policy(decision: Decision) -> Floats:
    """Return `decision.policy`, or raise an error if there is none."""
    require_decision(decision)
    if decision.policy is None:
        raise ValidationError(
            "There is no policy to export or apply: decision.policy is None, because the baseline "
            "was kept and was never given. Keep using it, or pass baseline= to improve."
        )
    return decision.policy


def write_table(columns: Mapping[str, Any], path: PathLike, *, overwrite: bool) -> None:
    """Write `columns` to a .csv or .parquet file. In CSV, text that is a formula is escaped."""
    if (suffix := Path(path).suffix.lower()) not in (".csv", ".parquet"):
        raise ValidationError(f"Cannot export to {path}. Its name must end in .csv or .parquet.")
    pa = import_arrow()
    table = pa.table(dict(columns))
    for index, field in enumerate(table.schema):
        if suffix == ".csv" and field.type in (pa.string(), pa.large_string()):
            encoded = table[index].combine_chunks().dictionary_encode()
            texts = list(map(escape_formula, encoded.dictionary.to_pylist()))
            table = table.set_column(index, field.name, _take_texts(texts, encoded.indices))
    writer = import_optional(f"pyarrow{suffix}", "tables")
    with (
        write_atomically(path, overwrite=overwrite) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        if suffix == ".csv":
            writer.write_csv(table, file)
        else:  # Probabilities rarely repeat, so a dictionary of them is built only to be discarded.
            labels = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            writer.write_table(table, file, use_dictionary=labels, write_page_checksum=True)


def decode_columns(
    layout: ColumnLayout, names: Sequence[str] | None, indices: Ints
) -> dict[str, Any]:
    """Return the columns of `layout` for the members at `indices`."""
    if names is None:
        return dict.fromkeys(layout.headers, indices)
    if not layout.is_composite:
        return {layout.headers[0]: _take_texts(names, indices)}
    members = list(map(layout.parse_name, names))
    return {
        header: _take_texts([values[column] for values in members], indices)
        for column, header in enumerate(layout.headers)
    }


def _decode_states(decision: Decision, layout: ColumnLayout, states: Ints) -> list[dict[str, Any]]:
    """Return the columns step and history, where the state holds them, and the observation's."""
    if (augmentation := decision.inputs.augmentation) is None:
        return [decode_columns(layout, decision.state_names, states)]
    steps, windows = np.divmod(states, augmentation.window_count)
    columns: dict[str, Any] = {"step": steps} if augmentation.horizon else {}
    if augmentation.history_length > 1:
        names = tuple(decision.action_names or ()) or None
        actions = SpaceEncoder(require_policy(decision).shape[1:], names=names)
        texts = [augmentation.describe_history(window, actions) for window in augmentation.windows]
        columns["history"] = _take_texts(texts, windows)
    observations = augmentation.last_observations[states]
    return [columns, decode_columns(layout, augmentation.observations.names, observations)]


def _take_texts(texts: Sequence[str], indices: Any) -> Any:
    return import_arrow().array(texts, import_arrow().large_string()).take(indices)


def to_d3rlpy(episodes: Episodes) -> Any:
    """Convert episodes for d3rlpy's offline algorithms.

    Args:
        episodes: The result of `load` or `rollout`. For blocks, pass `episodes.abstracted()`.

    Returns:
        A d3rlpy `ReplayBuffer` with exactly these steps, and `episodes.observations`: uint8
        images with their channels first, and other arrays as float32 vectors. Without those, it
        has one-hot states.

    Raises:
        ValidationError: `episodes` is not an `Episodes`.
        MemoryError: The observations do not fit in memory.
        ModuleNotFoundError: The extra "agents" is not installed.
    """
    require_type("episodes", episodes, Episodes, "Pass the result of load or rollout.")
    d3rlpy = import_optional("d3rlpy", "agents")
    observations = _create_observations(episodes)
    # d3rlpy needs a row for each observation. It makes no step from the last row of a truncated
    # episode, so that row is padded, and it takes no final observation after termination.
    actions = np.insert(episodes.actions, episodes.starts[1:], 0)[:, None]
    rewards = np.insert(episodes.rewards.astype(np.float32), episodes.starts[1:], 0)[:, None]
    starts = episodes.path_starts
    spans = map(
        slice, starts[:-1].tolist(), (starts[1:] - episodes.terminated).tolist(), strict=False
    )
    return d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(),
        episodes=[
            d3rlpy.dataset.Episode(observations[rows], actions[rows], rewards[rows], terminated)
            for rows, terminated in zip(spans, episodes.terminated.tolist(), strict=True)
        ],
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=episodes.n_actions,
    )


def _create_observations(episodes: Episodes) -> Any:
    """Return a new array with a row for each entry of `episodes.path`, in d3rlpy's layout."""
    n_rows = len(episodes.path)
    hint = "Export fewer episodes, or blocks with episodes.abstracted()."
    if (arrays := episodes.observations) is None:
        require_memory("One-hot observations", 4 * n_rows * episodes.n_states, hint)
        observations = np.zeros((n_rows, episodes.n_states), np.float32)
        observations[np.arange(n_rows), episodes.path] = 1
        return observations
    require_memory("The observations", 4 * arrays.size, hint)
    if arrays.ndim == 4 and arrays.dtype == np.uint8:
        return (np.moveaxis(arrays, -1, 1) if arrays.shape[-1] in (1, 3) else arrays).copy()
    return arrays.reshape(n_rows, -1).astype(np.float32)
