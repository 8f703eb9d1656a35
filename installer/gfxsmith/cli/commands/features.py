"""gfxsmith features"""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from gfxsmith.base.events import WarningEvent
from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table

_PLAIN = (
    *("family", "products", "wave_sizes", "feature_names", "plane", "cube_cluster"),
    *("dynamic_line_size", "semantic_types", "tma"),
)


@command()
def main(
    call: Call,
    name: Annotated[str, typer.Argument(metavar="ARCH", help="A gfx name, or a product.")],
) -> None:
    """Show what an arch can do."""
    from gfxsmith.hardware.arch import features_json
    from gfxsmith.operations.detect import features

    info = features(name)
    if not info.family:
        call.output.event(WarningEvent(f"{info.name} is not an arch that gfxsmith knows"))
    document = features_json(info)
    call.output.result(document, _lines(document))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield paint(facts["arch"], bold=True)
    yield from table([(key, _words(facts[key])) for key in _PLAIN])
    by_uses: dict[str, list[str]] = {}
    for storage, uses in facts["storage_types"].items():
        by_uses.setdefault(_words(uses), []).append(storage)
    yield from ["", paint("storage_types", bold=True)]
    yield from table([(f"{', '.join(types)}: {uses}",) for uses, types in by_uses.items()])
    for key, title in (("mma", "mma and cmma"), ("scaled_mma", "scaled_mma")):
        shapes: dict[str, list[str]] = {}
        for form in facts[key]:
            types = "{a_type} x {b_type} -> {cd_type}".format(**form)
            shapes.setdefault(types, []).append("{m}x{n}x{k}".format(**form))
        yield from ["", paint(title, bold=True)]
        yield from table([(types, _words(sizes)) for types, sizes in shapes.items()] or [("none",)])


def _words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value).lower()
