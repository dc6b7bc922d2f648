"""The result of a command, and its formatting."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

# Matches `name=`, with False or a dict's first key if one follows. The first alternative skips
# quoted text, such as the state 'discount=5, region=north'.
KEYWORD_PATTERN = re.compile(r"(?<!\w)'.*?'(?!\w)|(\w+)=(?:(False)|\{'(\w+)')?", re.DOTALL)
COLOR_CODE_PATTERN = re.compile(r"\x1b\[\d+m")  # Gymnasium colors its warnings.


@dataclass(frozen=True)
class Output:
    """A result in two forms: `text` by default, and `data` for `--json`."""

    text: str
    data: Mapping[str, Any]


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that names in the data cannot control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def format_warning(message: Warning | str, *_: object, **__: object) -> str:
    """Replace `warnings.formatwarning`, omitting the source file and line."""
    text = escape_control_characters(COLOR_CODE_PATTERN.sub("", str(message)))
    return f"bisim-gym: warning: {text}\n"


def format_flag_hint(text: str, argument_names: Container[str]) -> str:
    """Return a sentence with the flag of each Python keyword in `text`, or "" if there is none."""
    flags = []
    for name, negation, key in KEYWORD_PATTERN.findall(text):
        if name in argument_names:
            value = f" {key}=..." if key else " LOW HIGH" if name.endswith("_range") else ""
            flags.append(f"--{'no-' if negation else ''}{name.replace('_', '-')}{value}")
    return f"on the command line, use {', '.join(dict.fromkeys(flags))}" if flags else ""
