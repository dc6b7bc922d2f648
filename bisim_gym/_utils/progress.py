"""The progress bar of all long operations."""

import threading
from typing import NoReturn

from tqdm import tqdm


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    """A bar with a lock of its own: tqdm's default one starts a resource tracker process."""


_ProgressBar.set_lock(threading.RLock())


def create_progress_bar(
    description: str, total: float | None, unit: str, *, enabled: bool | None = None
) -> tqdm[NoReturn]:
    """Return a bar on standard error. By default it appears after a second, on a terminal only."""
    return _ProgressBar(
        desc=description,
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        leave=False,
        delay=0 if enabled else 1,
        disable=None if enabled is None else not enabled,
    )
