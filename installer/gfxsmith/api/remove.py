"""Takes components out of an environment."""

from collections.abc import Sequence

from gfxsmith.api.catalog import catalog
from gfxsmith.api.holdings import bare_name, held_name, holdings
from gfxsmith.api.install import changing, transaction
from gfxsmith.api.provision import write_start_up_files
from gfxsmith.api.removal import Removal, removal_of, take_out
from gfxsmith.api.target import Target, find_target
from gfxsmith.api.tools import Tools
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.settings import Settings
from gfxsmith.events import Note, Sink, discard
from gfxsmith.install import guard
from gfxsmith.install.interpreter import look_at
from gfxsmith.install.records import RECORD_FILE, record_text
from gfxsmith.model.catalog import Catalog


def remove(
    texts: Sequence[str], settings: Settings, emit: Sink = discard, *, dry_run: bool = False
) -> tuple[Target, Removal]:
    """As a new generation, or under a journal: if it fails, the environment is as it was."""
    target = find_target(settings)
    removal, known = _decided(texts, target, settings)
    if dry_run:
        return target, removal
    with changing(settings, emit, target) as target:
        removal, known = _decided(texts, target, settings)
        assert target.record is not None
        with transaction(target, Tools(settings, emit).uv, settings, emit) as staging:
            python = look_at(staging.python, target.environ)
            python, record = take_out(
                removal, staging, python, target.record, known, target.environ
            )
            write_start_up_files(staging, python, record)
            stack = known.stacks.get(record.stack or "")
            guard.write(staging, python, guard.pins_for(python, stack, record, known))
            staging.write(python.prefix / RECORD_FILE, record_text(record))
    gone = {each.name for each in removal.leaving}
    for text in settings.components:
        if (recipe := known.recipes.named(bare_name(text))) and recipe.name in gone:
            emit(Note(f"{MANIFEST} still lists {text}, so the next install brings it back."))
    return target, removal


def _decided(texts: Sequence[str], target: Target, settings: Settings) -> tuple[Removal, Catalog]:
    known = catalog(settings, target.record)
    held = holdings(target, known)
    names = list(dict.fromkeys(held_name(text, target, known) for text in texts))
    return removal_of(names, held, target), known
