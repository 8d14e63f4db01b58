"""Makes a site of pages that are written to be read in the repository, with the README as its home."""

import re
import textwrap
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import fnrl
from fnrl.algorithms.registry import REGISTRY

README = Path(__file__).parents[2] / "README.md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    # The README's links start one folder above the pages'.
    home = re.sub(r"\]\((?!#|http)", "](../", README.read_text()).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=home))
    return files


def _reference(name: str) -> str:
    """mkdocstrings reads the source, where the package is lazy and an agent's constructor has no `def`."""
    public = getattr(fnrl, name)
    if name in REGISTRY:
        summary, example = public.__doc__.partition("\n\n")[0], public.__doc__.partition("Examples:\n")[2]
        return f"## `fnrl.{name}`\n\n{summary}\n\n```python\n{textwrap.dedent(example)}\n```"
    module = "fnrl.settings.base" if name == "Hyperparameter" else public.__module__  # an alias has none
    return f"::: {module}.{name}\n    options: {{heading: fnrl.{name}}}"


def on_page_markdown(markdown: str, **_: object) -> str:
    """The site holds no source files, so a link to one becomes its text."""
    markdown = re.sub(r"(?m)^::: fnrl$", lambda _: "\n\n".join(map(_reference, fnrl.__all__)), markdown)
    markdown = markdown.replace("](../README.md", "](index.md")
    return re.sub(r"\[([^]]+)\]\(\.\./[^)]+\)", r"\1", markdown)
