"""A decision as an HTML file."""

from pathlib import Path

from bisim_gym._utils.files import PathLike, write_atomically
from bisim_gym._utils.validation import validate_choice
from bisim_gym.io.serialization import require_decision
from bisim_gym.spi.decision import Decision
from bisim_gym.spi.report.rendering import render_page


def export_report(decision: Decision, path: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained HTML page, which has no scripts and loads nothing.

    It shows the verdict, the gain, the states that change, their sample counts, the assumptions
    with their tests, and the data still needed; see docs/reports.md. A notebook shows the same
    page for a `Decision`.

    Args:
        decision: The result of a learner, of `certify` or of `load_decision`.
        path: The file. The write completes or leaves nothing.
        overwrite: Whether to replace an existing file.

    Raises:
        ValidationError: `decision` is not a `Decision`, or `path` does not end in .html.
        FileExistsError: `path` exists and `overwrite` is False.
    """
    require_decision(decision)
    validate_choice(f"{path}: the report's suffix", Path(path).suffix.lower(), (".html", ".htm"))
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(render_page(decision).encode(errors="backslashreplace"))
