"""The exception classes. Each is a `ValueError`."""

import os
import warnings
from pathlib import Path


class BisimGymError(ValueError):
    """The base class of this package's errors."""


class ValidationError(BisimGymError):
    """An argument has the wrong type, shape or value, or exceeds a documented limit."""


class MissingDeclarationError(ValidationError):
    """The call needs a declaration, such as `discount`, that the data do not carry."""


class DataError(BisimGymError):
    """A table, dataset or saved file is malformed, corrupt or of an unsupported version."""


def warn_caller(message: str) -> None:
    """Issue a `UserWarning` at the first frame outside this package."""
    warnings.warn(message, skip_file_prefixes=(f"{Path(__file__).parents[1]}{os.sep}",))
