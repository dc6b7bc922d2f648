"""Any source of data, joined with the declarations about it."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.keywords import expose_keywords
from bisim_gym._utils.validation import validate_integer
from bisim_gym.data.augmented_log import augment_log
from bisim_gym.data.declarations import SCHEMA_KEYWORDS
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.log import Log
from bisim_gym.data.setting import VALIDATORS
from bisim_gym.io.keywords import ArrayOrTable, Data, DataKeywords
from bisim_gym.io.tables.declarations import resolve_tables
from bisim_gym.io.tables.formats import is_parquet_directory, is_table
from bisim_gym.io.tables.logs import load_table_log


@expose_keywords()
def prepare(source: Data, **keywords: Unpack[DataKeywords]) -> Log:
    """Join data with the declarations about them, so that several learners share one pass.

    Args:
        source: Anything that `load` reads.

    Returns:
        A `Log`, which caches its statistics. A Minari dataset stays on disk and is read in chunks.

    Raises:
        ValidationError: A keyword is unknown or invalid, or does not fit the data.
        DataError: The table or dataset is malformed.
    """
    return open_log(source, keywords)


def open_log(
    source: Data,
    keywords: Mapping[str, Any],
    policy: ArrayOrTable | None = None,
    *,
    with_observations: bool = False,
) -> Log:
    """Return `prepare`'s log. If `policy` and `source` are tables, the states of both exist.

    `with_observations` reads a dataset's array observations too, which no learner needs.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    if "horizon" in given:
        given["horizon"] = VALIDATORS["horizon"]("horizon", given["horizon"])
    if "history_length" in given:
        given["history_length"] = validate_integer(
            "history_length", given["history_length"], minimum=1
        )
    encoding = given.pop("encoding", None)
    if isinstance(source, Log | Episodes) or _is_dataset(source):
        for name in sorted(given.keys() & {"columns", "bins"}):
            if value := given.pop(name):
                raise ValidationError(
                    f"{name}={value!r} applies only to a table, and these data are not one. "
                    "Omit it."
                )
        log = _open_stored_log(source, with_observations)
    elif not is_table(source):
        raise ValidationError(
            "data must be Episodes, a Log, a Minari dataset or its id, or a table (a path, a "
            f"DataFrame or a dict of columns), not a {type(source).__name__}."
        )
    else:
        episodes, given = load_table_log(source, policy=policy, encoding=encoding, **given)
        log = Log.from_episodes(episodes)
    horizon, history_length = given.get("horizon"), given.pop("history_length", None)
    if horizon not in (None, math.inf) or history_length:
        # These describe the spaces that the step and the history extend.
        names = (*SCHEMA_KEYWORDS, *["abstraction"] * log.schema.holds_blocks)
        if log.schema.augmentation is None:
            spaces = {name: given.pop(name) for name in names if name in given}
            log = log.add_declarations(**resolve_tables(spaces, log.schema, encoding))
        log = augment_log(log, horizon, history_length)
    return log.add_declarations(**resolve_tables(given, log.schema, encoding))


def _open_stored_log(source: Any, with_observations: bool) -> Log:
    if isinstance(source, Log | Episodes):
        return source if isinstance(source, Log) else Log.from_episodes(source)
    from bisim_gym.io.minari.reading import open_dataset

    return open_dataset(source, with_observations=with_observations)


def _is_dataset(source: Any) -> bool:
    """Ids have no dots, and table files have a suffix."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return (path / "data").is_dir() or not (
            path.suffix or path.is_file() or is_parquet_directory(path)
        )
    return hasattr(type(source), "storage")
