"""The schema of models.toml: what a model wants besides its attention kernels."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pydantic import Field

from gfxsmith.base.toml import Many, Name, Table, read_toml, validate_toml

MODELS_FILE = "models.toml"


class ModelNote(Table):
    """What is said of the models of these types, `unless` a component is there."""

    types: Many[str]
    text: str
    unless: Name | None = None


class ModelNotes(Table):
    """The contents of models.toml."""

    notes: tuple[ModelNote, ...] = Field(default=(), alias="note")


def notes_on(model_type: str, components: Collection[str], tops: Sequence[Path]) -> Iterator[str]:
    """Yield what the models.toml of these recipe directories say of a type of model."""
    for path in filter(Path.is_file, (top / MODELS_FILE for top in tops)):
        for note in validate_toml(ModelNotes, read_toml(path), path).notes:
            if model_type in note.types and note.unless not in components:
                yield note.text
