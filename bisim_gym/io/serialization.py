"""Decisions and abstractions as versioned JSON files with a checksum."""

import contextlib
import dataclasses
import hashlib
import json
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.errors import DataError
from bisim_gym._utils.files import PathLike, write_atomically
from bisim_gym._utils.json_values import encode_json_value
from bisim_gym._utils.validation import (
    require_type,
    validate_distributions,
    validate_finite_array,
    validate_number,
)
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.spi.decision import Decision

DECISION_FORMAT, ABSTRACTION_FORMAT = "bisim_gym.decision", "bisim_gym.abstraction"
VERSION = 2  # Version 1 has no checksum.

_get_field_types = cache(get_type_hints)


def save_decision(decision: Decision, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the whole decision to a JSON file, which `load_decision` reads.

    Args:
        decision: The result of a learner or of `certify`.
        path: The file. The write completes or leaves nothing.
        overwrite: Whether to replace an existing file.

    Raises:
        ValidationError: `decision` is not a `Decision`.
        FileExistsError: `path` exists and `overwrite` is False.
    """
    require_decision(decision)
    _write_document(path, DECISION_FORMAT, encode_json_value(decision), overwrite)


def load_decision(path: PathLike) -> Decision:
    """Read a decision.

    Args:
        path: A file written by `save_decision`, in this release or an earlier one.

    Returns:
        The decision, with every field as it was saved.

    Raises:
        DataError: The file is corrupt, was edited, or has another format or a later version.
    """
    return _read_document(path, DECISION_FORMAT, _decode_decision)


def save_abstraction(abstraction: Abstraction, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the labels and the gaps to a JSON file, which `load_abstraction` reads.

    Args:
        abstraction: The abstraction.
        path: The file. The write completes or leaves nothing.
        overwrite: Whether to replace an existing file.

    Raises:
        ValidationError: `abstraction` is not an `Abstraction`.
        FileExistsError: `path` exists and `overwrite` is False.
    """
    require_type("abstraction", abstraction, Abstraction, "For labels, pass Abstraction(labels).")
    _write_document(path, ABSTRACTION_FORMAT, encode_json_value(abstraction.keywords), overwrite)


def load_abstraction(path: PathLike) -> Abstraction:
    """Read an abstraction.

    Args:
        path: A file written by `save_abstraction`, in this release or an earlier one.

    Returns:
        The abstraction, with its gaps.

    Raises:
        DataError: The file is corrupt, was edited, or has another format or a later version.
    """
    return _read_document(path, ABSTRACTION_FORMAT, lambda fields: Abstraction(**fields))


def require_decision(decision: object) -> None:
    """Raise a `ValidationError` unless the argument `decision` is a `Decision`."""
    hint = "Pass the result of improve, certify or load_decision."
    require_type("decision", decision, Decision, hint)


def _write_document(path: PathLike, kind: str, fields: dict[str, Any], overwrite: bool) -> None:
    text = json.dumps({"format": kind, "version": VERSION, **fields}, allow_nan=False)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        signed = f'{text.removesuffix("}")}, "checksum": "{_compute_checksum(text)}"}}'
        temporary_path.write_text(signed, encoding="utf-8")


def _read_document[T](path: PathLike, kind: str, decode: Callable[[dict[str, Any]], T]) -> T:
    content = Path(path).read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a {kind} file: {error}") from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise DataError(f"{path} is not a {kind} file.")
    if (version := document.get("version")) not in (1, VERSION):
        raise DataError(
            f"{path} has format version {version!r}, and this release reads versions up to "
            f"{VERSION}. Upgrade bisim_gym."
        )
    # Parsing and dumping again makes the checksum independent of whitespace.
    if version != 1 and document.pop("checksum", None) != _compute_checksum(json.dumps(document)):
        raise DataError(
            f"{path} is damaged or was edited: its checksum does not match its content. Restore "
            "the file, or save it again."
        )
    del document["format"], document["version"]
    try:
        return decode(document)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{path} is damaged: {error}") from None


def _compute_checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _decode_decision(fields: dict[str, Any]) -> Decision:
    if fields.get("policy") is not None:
        fields["policy"] = validate_distributions("policy", fields["policy"])
    decision: Decision = _decode_value("the decision", fields, Decision)
    for name in ("gain_bound", "delta"):
        if (value := getattr(decision, name)) is not None:
            validate_number(name, value, -math.inf)
    return decision


def _decode_value(name: str, value: Any, hint: Any) -> Any:
    """Invert `encode_json_value` for the type `hint`. The file itself never names a type."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or type(value) is hint or (origin is Literal and value in arguments):
        return value
    if hint is float and (type(value) is int or value in ("inf", "-inf", "nan")):
        return float(value) if isinstance(value, str) else value
    if hint is Floats and value is not None:
        return validate_finite_array(name, value)
    if hint is Ints or hint is Bools:
        return np.asarray(value).astype(np.int64 if hint is Ints else bool, casting="safe")
    if isinstance(hint, TypeAliasType):
        return _decode_value(name, value, hint.__value__)
    if origin is Union:
        for alternative in arguments:
            with contextlib.suppress(TypeError):
                return _decode_value(name, value, alternative)
    elif origin in (tuple, Sequence) and isinstance(value, list):
        is_fixed_length = origin is tuple and arguments[-1] is not ...
        hints = arguments if is_fixed_length else arguments[:1] * len(value)
        return tuple(_decode_value(name, *pair) for pair in zip(value, hints, strict=True))
    elif origin is Mapping and isinstance(value, dict):
        return {key: _decode_value(key, item, arguments[1]) for key, item in value.items()}
    elif isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        types = _get_field_types(hint)
        return hint(**{k: _decode_value(k, item, types.get(k, Any)) for k, item in value.items()})
    raise TypeError(f"{name} has the invalid value {reprlib.repr(value)}.")
