"""The manual as a site. Its source is the whole repository, so that a link works both there and on the site."""

import posixpath
import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

import canonrep_jax

# SciPy fails beside the mock of PyTorch, so all but the baseline is imported before that exists.
for package in (canonrep_jax, canonrep_jax.plots, canonrep_jax.circuits, canonrep_jax.boolean):
    for name in package.__all__:
        getattr(package, name)

project = html_title = "canonrep-jax"
release = canonrep_jax.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/*.ipynb", "results/*.md", "results/boolean/*/verdicts.md"]
exclude_patterns = [".*", "build", "runs", "tests"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_show_copyright = html_show_sourcelink = False
highlight_language = "none"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_in_temp = nb_execution_raise_on_error = nb_merge_streams = True
nb_execution_timeout = 900

default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_mock_imports = ["torch"]
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

# The pages whose links to other pages make up the menu, and those links.
MENUS = ("docs/README", "results/README", "results/boolean")
ENTRY = re.compile(r"^[-|] \[.*?\]\((\S+)\)", re.M)


def _toctree(page: str, text: str, caption: str = "") -> str:
    targets = [posixpath.normpath(f"/{page}/../{link}") for link in ENTRY.findall(text)]
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *targets, "```", ""])


def add_menus(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        sections = Path(app.srcdir, "docs/README.md").read_text(encoding="utf-8").split("\n## ")[1:]
        source[0] += "".join(_toctree("docs/README", text, text.partition("\n")[0]) for text in sections)
    elif page == "docs/README":
        source[0] = f"---\norphan: true\n---\n{source[0]}"
    elif page in MENUS:
        source[0] += _toctree(page, source[0])


def name_verdicts(app: Sphinx, page: str, source: list[str]) -> None:
    if page.endswith("/verdicts"):
        source[0] = f"# The experiment `{Path(page).parent.name}`\n\n{source[0]}"


def show_examples_as_code(*arguments: Any) -> None:
    lines = arguments[-1]
    lines[:] = re.sub(r"(?m)^Example:$", ".. code-block:: python\n", "\n".join(lines)).split("\n")


def hide_private_arguments(app: Sphinx, what: str, name: str, *arguments: Any) -> tuple[str, None] | None:
    """Show no signature for a class that only the package builds, nor Flax's own arguments."""
    signature = arguments[2] or ""
    if what == "class":
        return "" if " _" in signature else re.sub(r", parent=.*", ")", signature), None
    return None


def is_a_tuples_field(app: Sphinx, what: str, name: str, member: object, *arguments: Any) -> bool | None:
    return (member.__doc__ or "").startswith("Alias for field") or None


def write_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_menus)
    app.connect("source-read", name_verdicts)
    app.connect("autodoc-process-docstring", show_examples_as_code, priority=400)  # before napoleon
    app.connect("autodoc-process-signature", hide_private_arguments)
    app.connect("autodoc-skip-member", is_a_tuples_field)
    app.connect("build-finished", write_index)
