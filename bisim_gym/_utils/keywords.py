"""Keywords that several functions share, declared once as a `TypedDict`."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Mapping
from typing import Any, get_args, get_type_hints

from bisim_gym._utils.validation import validate_choice


def expose_keywords[**P, R](
    defaults: Mapping[str, object] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that shows `**keywords: Unpack[T]` to `help`, and rejects other keywords.

    Each field of the `TypedDict` T is `Annotated[type, "description"]`. It becomes a keyword-only
    parameter in the signature, and an entry at the end of the docstring's Args section.

    Args:
        defaults: The defaults to display. Any other is None if its type allows, or else Ellipsis.
    """
    return lambda function: _wrap_function(function, defaults or {})


def _wrap_function[**P, R](
    function: Callable[P, R], defaults: Mapping[str, object]
) -> Callable[P, R]:
    signature = inspect.signature(function)
    *parameters, variadic = signature.parameters.values()
    entries = ""
    (typed_dict,) = get_args(variadic.annotation)
    for name, field in get_type_hints(typed_dict, include_extras=True).items():
        annotation, description = get_args(field)
        default = defaults.get(name, None if type(None) in get_args(annotation) else ...)
        parameters.append(
            inspect.Parameter(name, variadic.KEYWORD_ONLY, default=default, annotation=annotation)
        )
        entry = f"{name}: {description}"
        entries += "\n" + textwrap.fill(
            entry, 92, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    names = dict.fromkeys(parameter.name for parameter in parameters).keys()

    @functools.wraps(function)
    def call_validated(*args: P.args, **keywords: P.kwargs) -> R:
        for name in keywords:
            validate_choice("The keyword", name, names, suggestion=_suggest_keyword(name, names))
        return function(*args, **keywords)

    wrapper: Any = call_validated
    wrapper.__signature__ = signature.replace(parameters=parameters)
    docstring = inspect.getdoc(function) or ""
    wrapper.__doc__ = re.sub(r"(?m)^Args:(\n .*)*", lambda args: args[0] + entries, docstring)
    return call_validated


def _suggest_keyword(name: str, names: Collection[str]) -> str | None:
    """Return what a common mistake stands for, where its spelling does not show that."""
    if name in ("state", "action", "reward", "next_state", "episode") and "columns" in names:
        return f"columns={{{name!r}: ...}}"
    return "'discount'" if name == "gamma" else None


def accepts_keyword(function: Callable[..., object], name: str) -> bool:
    """Return whether `function` has a parameter `name`, or takes any keyword."""
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def get_keyword_defaults(function: Callable[..., object]) -> dict[str, Any]:
    """Return the keyword-only parameters of `function` that have a default, with it."""
    return dict(getattr(function, "__kwdefaults__", None) or {})
