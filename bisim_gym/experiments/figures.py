"""Creating and saving Matplotlib figures. Matplotlib is imported on first use."""

import io
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bisim_gym._utils.files import PathLike, write_atomically
from bisim_gym._utils.validation import import_optional, validate_choice

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

# Aliases are evaluated lazily, so `inspect.signature` works on functions that they annotate.
type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure


def create_figure(width: float, height: float, *, dpi: float | None = None) -> Figure:
    """Return a figure of that size in inches, which pyplot does not track."""
    figure: Figure = import_optional("matplotlib.figure", "plot").Figure(
        (width, height), dpi=dpi, layout="constrained"
    )
    # A notebook draws figures by itself only after pyplot has set up its backend.
    vars(figure)["_repr_png_"] = partial(_render_png, figure)
    return figure


def _render_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is None:
        ax = import_optional("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return ax


def resolve_image_format(path: PathLike) -> str:
    """Return the format that the suffix of `path` names, or "png" if it has none."""
    canvas = import_optional("matplotlib.backend_bases", "plot").FigureCanvasBase
    suffix = Path(path).suffix[1:].lower() or "png"
    return validate_choice(f"{path}: the image format", suffix, canvas.get_supported_filetypes())


def save_figure(figure: Figure, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `figure` to `path` atomically."""
    image_format = resolve_image_format(path)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        figure.savefig(temporary_path, format=image_format)
