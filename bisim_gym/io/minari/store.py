"""The directories of a Minari root, and the atomic creation of a dataset in it."""

import contextlib
import errno
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from minari.storage import get_dataset_path

from bisim_gym._utils.errors import DataError, ValidationError
from bisim_gym._utils.files import create_temporary_directory, flush_to_disk, publish_new_file
from bisim_gym._utils.interrupts import defer_interrupts
from bisim_gym.io.minari.layout import DATA_DIRECTORY

# Minari's rule, less the ids that it accepts and then cannot list.
DATASET_ID = re.compile(
    r"(?:(?=[^/]*/.*/|[^/]{2})(?:[-\w]{1,200}/)+)?[-\w]{1,200}-v(?:0|[1-9]\d{0,8})"
)
TEMPORARY_PREFIX = ".bisim-gym-draft-"  # Minari skips hidden directories.
ROOT_VARIABLE = "MINARI_DATASETS_PATH"
NAMESPACE_FILE = "namespace_metadata.json"
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def get_dataset_directory(dataset_id: str) -> Path:
    """Return the directory of a well-formed id, which need not exist."""
    if not isinstance(dataset_id, str) or not DATASET_ID.fullmatch(dataset_id):
        raise ValidationError(
            f"The dataset id {dataset_id!r} is malformed. Use [namespace/]name-vN, of letters, "
            "digits, - and _ only, with a namespace of two characters or more: 'garnet/uniform-v0'."
        )
    if DATA_DIRECTORY in dataset_id.split("/"):
        raise ValidationError(
            f"The dataset id {dataset_id!r} has a part named 'data', which Minari reserves."
        )
    return Path(get_dataset_path(dataset_id))


def validate_new_id(dataset_id: str) -> Path:
    """Return the directory for `dataset_id`, if a dataset can be created there."""
    target = get_dataset_directory(dataset_id)
    if target.exists():
        raise FileExistsError(
            f"The dataset id {dataset_id!r} is taken, at {target}. Choose another name or version, "
            "or remove it with minari.delete_dataset."
        )
    for namespace in target.parents[: dataset_id.count("/")]:
        if (namespace / DATA_DIRECTORY).exists() or namespace.is_file():
            raise ValidationError(
                f"{dataset_id!r} would lie inside {namespace}, which is not a namespace."
            )
    return target


@contextlib.contextmanager
def create_dataset_directory(dataset_id: str) -> Iterator[Path]:
    """Yield a hidden `data` directory to fill, and move it to `dataset_id` on success."""
    target, root = validate_new_id(dataset_id), Path(get_dataset_path())
    try:
        with create_temporary_directory(root, TEMPORARY_PREFIX) as temporary:
            (directory := temporary / "dataset" / DATA_DIRECTORY).mkdir(parents=True)
            yield directory
            for file in directory.iterdir():
                flush_to_disk(file)
            for namespace in reversed(target.parents[: dataset_id.count("/")]):
                _create_namespace(namespace, temporary)
            try:
                directory.parent.rename(target)
            except OSError:
                validate_new_id(dataset_id)  # A concurrent writer may have taken the id.
                raise
    except OSError as error:
        if error.errno not in DISK_ERRORS:  # It may come from the env or the agent.
            raise
        message = f"Cannot write {dataset_id!r} in {root}: {error.strerror}. Nothing was stored"
        raise OSError(error.errno, message) from None


@contextlib.contextmanager
def stage_datasets(dataset_ids: Collection[str]) -> Iterator[None]:
    """Give this process a hidden Minari root, and move `dataset_ids` from it on success.

    Datasets in a new namespace appear together, by one rename.
    """
    root, previous = Path(get_dataset_path()), os.environ.get(ROOT_VARIABLE)
    with create_temporary_directory(root, TEMPORARY_PREFIX) as staging:
        try:
            os.environ[ROOT_VARIABLE] = str(staging)
            yield
        finally:
            os.environ.pop(ROOT_VARIABLE, None)
            os.environ.update({} if previous is None else {ROOT_VARIABLE: previous})
        for dataset_id in dataset_ids:
            validate_new_id(dataset_id)
        with defer_interrupts():
            for path in map(Path, dataset_ids):
                if (staging / path).exists():
                    new_parents = (p for p in reversed(path.parents) if not (root / p).exists())
                    outermost = next(new_parents, path)
                    (staging / outermost).rename(root / outermost)


@contextlib.contextmanager
def convert_read_errors(directory: Path) -> Iterator[None]:
    """Raise a `DataError` that names the dataset for whatever malformed files cause."""
    prefix = f"Cannot read the dataset at {directory.parent}"
    try:
        yield
    except (ValueError, OSError, RuntimeError) as error:
        raise DataError(f"{prefix}: {error}") from error
    except MemoryError as error:
        raise MemoryError(f"{prefix}: {error}") from error
    except (LookupError, TypeError, AttributeError, AssertionError, OverflowError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise DataError(f"{prefix}: an entry is missing or malformed ({cause})") from error


def _create_namespace(directory: Path, temporary: Path) -> None:
    """Create `directory` with Minari's metadata file, which is written in `temporary` first."""
    source, target = temporary / NAMESPACE_FILE, directory / NAMESPACE_FILE
    if not target.exists():
        source.unlink(missing_ok=True)  # It may be a hard link to an outer namespace's file.
        source.write_text("{}")
        flush_to_disk(source)
        directory.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            publish_new_file(source, target)
