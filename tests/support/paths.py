import os
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
RECIPES = CHECKOUT / "recipes"
RIG_DATA = Path(os.environ.get("RIG_DATA", Path.home() / ".cache/gfxsmith-rig"))
# Downloads that tests share between runs. Everything in it is checked by hash.
DOWNLOADS = Path(os.environ.get("TEST_DOWNLOADS", Path.home() / ".cache/gfxsmith-tests"))
