"""The finished rows of a sweep, in an SQLite file that survives SIGKILL at any moment."""

import contextlib
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from bisim_gym._utils.errors import DataError
from bisim_gym._utils.files import PathLike
from bisim_gym.experiments.trials import CheckpointKey, SweepRow

APPLICATION_ID = 0x62697331  # Identifies the database as a checkpoint file.
FORMAT_VERSION = 1  # SQLite's user_version. Version 0 has no checksums.
COMMIT_INTERVAL_SECONDS = 1.0


class CheckpointFile:
    """An open checkpoint file. A row and its digest, if any, are one JSON array with a CRC-32."""

    def __init__(self, database: sqlite3.Connection, path: PathLike | None) -> None:
        self._database, self._path = database, path
        self._last_commit_time = -COMMIT_INTERVAL_SECONDS
        self._pending_rows: list[tuple[object, ...]] = []

    def read_rows(self) -> dict[CheckpointKey, SweepRow]:
        """Return every committed row, or raise `DataError` if one is corrupt."""
        with _translate_errors(self._path):
            query = "SELECT CAST(row AS BLOB), checksum FROM rows"
            records = self._database.execute(query).fetchall()
            for number, (encoded, checksum) in enumerate(records, 1):
                if zlib.crc32(encoded) != checksum:
                    raise sqlite3.DatabaseError(f"row {number} does not match its checksum")
            return dict(_decode_row(encoded) for encoded, _ in records)

    def add_rows(self, rows: Mapping[CheckpointKey, SweepRow]) -> None:
        """Buffer the rows of a trial, and commit unless the last commit was recent."""
        self._pending_rows += [
            (*row, digest) if digest else row for (_, digest), row in rows.items()
        ]
        if time.monotonic() - self._last_commit_time >= COMMIT_INTERVAL_SECONDS:
            self.commit_rows()

    def commit_rows(self) -> None:
        """Write the buffered rows in one transaction."""
        texts = map(json.dumps, self._pending_rows)
        records = [(text, zlib.crc32(text.encode())) for text in texts]
        with _translate_errors(self._path), self._database:
            self._database.executemany("INSERT INTO rows VALUES (?, ?)", records)
        self._pending_rows, self._last_commit_time = [], time.monotonic()


@contextlib.contextmanager
def open_checkpoint_file(path: PathLike | None) -> Iterator[CheckpointFile]:
    """Open the file at `path`, creating it if missing. If `path` is None, keep rows in memory."""
    with contextlib.ExitStack() as stack:
        with _translate_errors(path):
            # SQLite would take the relative paths "" and ":memory:" for temporary databases.
            location = ":memory:" if path is None else Path(path).absolute()
            database = sqlite3.connect(location, timeout=60)
            stack.callback(database.close)
            _prepare_schema(database)
        checkpoint = CheckpointFile(database, path)
        stack.callback(checkpoint.commit_rows)
        yield checkpoint


def _decode_row(encoded: bytes) -> tuple[CheckpointKey, SweepRow]:
    values, n_fields = json.loads(encoded), len(SweepRow._fields)
    row = SweepRow(*values[:n_fields])
    return (row[:6], "".join(values[n_fields:])), row


def _prepare_schema(database: sqlite3.Connection) -> None:
    """Check the database, and create its table or upgrade it to FORMAT_VERSION atomically."""

    def read_pragma(name: str) -> object:
        return database.execute(f"PRAGMA {name}").fetchone()[0]

    with database:
        database.execute("BEGIN IMMEDIATE")
        if not database.execute("SELECT * FROM sqlite_master").fetchall():
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute("CREATE TABLE rows (row TEXT)")
        if read_pragma("application_id") != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if read_pragma("quick_check") != "ok":
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        if (version := read_pragma("user_version")) == 0:
            database.create_function("crc32", 1, zlib.crc32)
            database.execute("ALTER TABLE rows ADD COLUMN checksum INTEGER")
            database.execute("UPDATE rows SET checksum = crc32(CAST(row AS BLOB))")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        elif version != FORMAT_VERSION:
            raise sqlite3.DatabaseError(f"its format version is {version}, not {FORMAT_VERSION}")


@contextlib.contextmanager
def _translate_errors(path: PathLike | None) -> Iterator[None]:
    """Raise a `DataError` that names the corrupt, foreign or unwritable file."""
    try:
        yield
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        raise DataError(f"Cannot use {path} as a journal: {error}. Choose another path.") from error
