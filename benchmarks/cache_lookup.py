"""Time look-ups in wheel caches of two sizes: python -m benchmarks.cache_lookup"""

import json
import shutil
import statistics
import tempfile
import timeit
from pathlib import Path

from gfxsmith.base.events import discard
from gfxsmith.base.files import json_digest, remove
from gfxsmith.cache.prune import PruneRule, prune_local
from gfxsmith.cache.shared import SharedCache
from gfxsmith.cache.store import DirectoryStore
from gfxsmith.cache.wheels import WheelCache

SIZES = (500, 50_000)
WHEEL_BYTES = 2_000


def inputs(number: int) -> dict[str, object]:
    return {"recipe": {"name": f"recipe{number % 10}"}, "torch": {"version": f"2.{number}"}}


def measure(folder: Path, entries: int) -> dict[str, float]:
    folder.mkdir()
    shared = SharedCache(DirectoryStore(folder / "shared"), "shared", discard)
    full = WheelCache(folder / "cache/wheels", discard)
    for number in range(entries):
        (wheel := folder / "toy-1-py3-none-any.whl").write_bytes(bytes(WHEEL_BYTES))
        full.put(json_digest(inputs(number)), wheel, inputs(number))
    listed = {entry.name: manifest.recipe for entry, manifest in full.entries()}
    shared.write("wheels/index.json", json.dumps(listed).encode())
    full = WheelCache(folder / "cache/wheels", discard, shared)
    empty, key = WheelCache(folder / "empty", discard, shared), json_digest(inputs(0))
    look_ups = {
        "hit on this machine": lambda: full.get(key),
        "hit in the shared folder": lambda: (empty.get(key), remove(folder / "empty")),
        "miss": lambda: full.get(json_digest("absent")),
        "explaining a miss": lambda: full.explain_miss(inputs(-1)),
    }
    times = {
        name: statistics.median(timeit.repeat(call, number=1, repeat=7))
        for name, call in look_ups.items()
    }
    shutil.copytree(folder / "cache", folder / "copy")
    deleting = {
        "prune --all": lambda: prune_local(folder / "cache", PruneRule(everything=True)),
        "baseline: shutil.rmtree": lambda: shutil.rmtree(folder / "copy"),
    }
    return times | {name: timeit.timeit(call, number=1) for name, call in deleting.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(Path(scratch, str(size)), size) for size in SIZES)
    print(f"{'entries':26}{SIZES[0]:>13}{SIZES[1]:>13}  ratio")
    for name, seconds in small.items():
        times = f"{seconds * 1e3:10.2f} ms{large[name] * 1e3:10.2f} ms"
        print(f"{name:26}{times}{large[name] / seconds:7.1f}")


if __name__ == "__main__":
    main()
