"""The Sphinx configuration. The source directory is the checkout, so links also work in a clone."""

import sys
from pathlib import Path

from sphinx.application import Sphinx

import bisim_gym

CONFIG_DIRECTORY = Path(__file__).parent
sys.path.insert(0, str(CONFIG_DIRECTORY))

# The sidebar. The build fails if a page is missing here.
NAVIGATION = {
    "Guides": [
        "docs/tutorial",
        "docs/reports",
        "docs/tables",
        "docs/horizons",
        "docs/action-masks",
        "docs/learners",
        "docs/evaluation",
        "docs/assumptions",
        "docs/confounding",
        "docs/envs",
        "docs/datasets",
        "docs/merging",
        "docs/abstractions",
        "docs/learned-abstraction",
        "docs/representations",
        "docs/agents",
        "docs/sweeps",
    ],
    "Reference": [
        "docs/api",
        "docs/keywords",
        "docs/cli",
        "docs/limits",
        "docs/methods",
        "docs/benchmarks",
        "datasets/README",
    ],
    "Proofs": ["docs/certificate", "docs/joint-bound", "docs/n-lambda", "docs/papers"],
    "Development": ["docs/architecture", "CONTRIBUTING", "CHANGELOG"],
}

project = "bisim_gym"
release = bisim_gym.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/**", "datasets/README.md"]
exclude_patterns = ["docs/_site", ".*", "build"]
templates_path = [str(CONFIG_DIRECTORY / "templates")]
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinxarg.ext",
    "api_reference",
]

highlight_language = "text"
myst_heading_anchors = 4
smartquotes = False  # It would turn --flag into a dash.

autodoc_default_options = {"members": True, "undoc-members": True, "special-members": "__getitem__"}
autosummary_filename_map = {"bisim_gym.Sweep": "bisim_gym.Sweep-class"}  # apart from `sweep`
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_attr_annotations = False
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries = False

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False


def append_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Append `NAVIGATION` to the README, which is the home page."""
    if page == root_doc:
        for caption, pages in NAVIGATION.items():
            lines = ["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""]
            source[0] += "\n".join(lines)


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
