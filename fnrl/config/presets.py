"""The configs that come with fnrl."""

from pathlib import Path


def presets_folder() -> Path:
    """The wheel carries configs/ inside the package. A checkout has it alongside."""
    package = Path(__file__).parents[1]
    return package / "presets" if (package / "presets").is_dir() else package.parent / "configs"


def presets() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in presets_folder().glob("*.yaml")))


def headline(preset: Path) -> str:
    """Its first comment. The line before that points editors to the schema."""
    return preset.read_text("utf-8").split("\n")[1].lstrip("# ")
