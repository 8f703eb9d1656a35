"""Loads the recipes and stacks that the settings name."""

from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.load import RECIPE_FILE, load_catalog
from gfxsmith.config.settings import Settings
from gfxsmith.environment.record import Record


def catalog(settings: Settings, record: Record | None = None) -> Catalog:
    """Load the catalog, with the user's recipe directories that an environment's record names."""
    recorded = (installed.folder for installed in record.components.values()) if record else ()
    remembered = [path for path in recorded if path and (path / RECIPE_FILE).is_file()]
    return load_catalog([*settings.recipes, *remembered], settings.stacks)
