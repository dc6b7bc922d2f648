"""Atomic file writes, and checks of output paths."""

import contextlib
import os
import shutil
import stat
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

type PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def write_atomically(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and move it to `path` on success.

    A symlink is written through, and a replaced file keeps its permissions. The temporary file
    is in a private directory, so it is never more widely readable. An `OSError` names `path`.
    """
    require_writable(path, overwrite=overwrite)
    target = Path(os.path.realpath(path))
    # One prefix per file name, since locks may be local to a host that shares the directory.
    prefix = f".tmp-{zlib.crc32(os.fsencode(target.name)):08x}-"
    try:
        with create_temporary_directory(target.parent, prefix) as directory:
            temporary_path = directory / Path(path).name
            yield temporary_path
            flush_to_disk(temporary_path)
            if overwrite and target.exists():
                _copy_permissions(target, temporary_path)
            (os.replace if overwrite else publish_new_file)(temporary_path, target)
    except OSError as error:
        if error.errno is None:
            raise OSError(f"Cannot write {path}: {error}") from error
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextlib.contextmanager
def create_temporary_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new private directory in `parent`, and remove it on exit.

    Its creator holds a lock, by which later calls with `prefix` recognize and remove the
    directories of killed processes.
    """
    from filelock import FileLock  # Its import would slow down --help.

    for abandoned in {path.with_suffix("") for path in parent.glob(f"{prefix}*")}:
        with contextlib.suppress(OSError), FileLock(f"{abandoned}.lock", timeout=0):
            _remove_locked_directory(abandoned)
    directory = parent / f"{prefix}{uuid.uuid4().hex}"
    with FileLock(f"{directory}.lock"):
        try:
            directory.mkdir(0o700)
            yield directory
        finally:
            _remove_locked_directory(directory)


def publish_new_file(source: Path, target: Path) -> None:
    """Make `source` appear at `target`, or raise `FileExistsError`, even for concurrent calls."""
    try:
        os.link(source, target)
    except OSError:  # Some file systems, such as FAT, have no hard links.
        target.touch(exist_ok=False)
        source.replace(target)


def require_writable(path: PathLike, *, overwrite: bool) -> None:
    """Raise an `OSError` if `write_atomically` would reject `path`. Call it before long work."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory. Give a file name.")
    if os.path.lexists(target) and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Choose another path.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {target.parent} is missing.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {path}: the directory {target.parent} is read-only.")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another path, or pass overwrite=True.")


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Return whether two paths name one file, which need not exist yet."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def flush_to_disk(path: Path) -> None:
    """Sync the file, so that a power failure after renaming it cannot leave it incomplete."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _remove_locked_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(f"{directory}.lock")


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, and the group and owner where this process may set them."""
    status = source.stat()
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    destination.chmod(stat.S_IMODE(status.st_mode))
