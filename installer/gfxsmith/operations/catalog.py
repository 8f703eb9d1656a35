"""Loads the recipes and stacks that the settings name."""

from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.load import RECIPE_FILE, load_catalog
from gfxsmith.config.settings import Settings
from gfxsmith.environment.record import Record


def catalog(settings: Settings, record: Record | None = None) -> Catalog:
    """An environment remembers the directories of the user's recipes that it was made from."""
    recorded = (kept.folder for kept in record.components.values()) if record else ()
    remembered = [
        directory for directory in recorded if directory and (directory / RECIPE_FILE).is_file()
    ]
    return load_catalog([*settings.recipes, *remembered], settings.stacks)
