"""Reads and writes an environment's record."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from gfxsmith.errors import UsageError
from gfxsmith.files import publishing
from gfxsmith.model.record import Record

RECORD_FILE = "gfxsmith.json"


def read_record(prefix: Path) -> Record | None:
    path = prefix / RECORD_FILE
    if not path.is_file():
        return None
    try:
        return Record.model_validate_json(path.read_bytes())
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise UsageError(f"{path} is from a newer gfxsmith", hint="upgrade gfxsmith") from error
        raise UsageError(
            f"{path} is damaged: {error.errors()[0]['msg']}",
            hint="delete that file and install again; the packages stay",
        ) from error


def record_text(record: Record) -> str:
    return record.model_dump_json(indent=2) + "\n"


def replace_record(prefix: Path, record: Record) -> None:
    """For newer results only, so an environment that this user cannot write to keeps its own."""
    with suppress(OSError), publishing(prefix / RECORD_FILE) as pending:
        pending.write_text(record_text(record), encoding="utf-8")
