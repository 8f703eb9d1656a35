"""Loads the recipes and stacks that the settings name."""

from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.extension import with_extensions
from gfxsmith.catalog.load import RECIPE_FILE, load_catalog
from gfxsmith.config.settings import Settings
from gfxsmith.environment.record import Record


def catalog(settings: Settings, record: Record | None = None) -> Catalog:
    """Load the catalog, with the user's recipes and the extensions that a record names.

    A recipe that the user has since written for an extension takes its place.
    """
    recorded = list(record.components.values()) if record else []
    folders = (installed.folder for installed in recorded)
    remembered = [path for path in folders if path and (path / RECIPE_FILE).is_file()]
    known = load_catalog([*settings.recipes, *remembered], settings.stacks)
    drafted = filter(None, (installed.extension for installed in recorded))
    return with_extensions(
        known,
        (e for e in drafted if not (e.name in known.recipes and known.recipes[e.name].is_own)),
    )
