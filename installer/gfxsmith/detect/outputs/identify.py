"""Settles a GPU's arch from whatever a tool gave: a target, a PCI id, a chip or a product."""

import re

from gfxsmith.detect.chips import arch_of_code_name, chip_of_id
from gfxsmith.detect.found import Found
from gfxsmith.detect.outputs.mention import Mention
from gfxsmith.model.arch import arch_name, arch_of_version
from gfxsmith.model.archtable import ArchTable

MAX_NAME_CHARS = 120


def identify(mention: Mention, table: ArchTable) -> Found | None:
    chip = chip_of_id(mention.device_id)
    label = mention.name[:MAX_NAME_CHARS]
    printed = _printed_arch(mention.gfx, table)
    shown_as = None
    if chip and mention.overridable and printed in table.names and printed != chip.arch:
        arch, shown_as = chip.arch, printed
    elif chip and not (printed and table.exists(printed)):
        arch = chip.arch
    elif named := printed or _arch_of_name(label, table):
        arch = named
    else:
        return None
    name = label or (chip.name if chip else f"AMD {arch}")
    return Found(arch, name, mention.uuid, mention.node, shown_as=shown_as)


def _printed_arch(gfx: str, table: ArchTable) -> str | None:
    """Some SMI releases print the version in decimal: gfx9010 for gfx90a, gfx11001 for gfx1101."""
    if not table.exists(gfx) and (digits := re.fullmatch(r"gfx(9|1\d)(\d)(\d\d)", gfx)):
        return arch_of_version(*map(int, digits.groups()))
    return arch_name(gfx)


def _arch_of_name(name: str, table: ArchTable) -> str | None:
    """pci.ids writes "Chip [Product/Product]"; the SMI tools give that, or the product alone."""
    bracketed = re.search(r"\[([^\]/]+)", name)
    archs = table.archs_of_product(bracketed[1] if bracketed else name)
    return arch_of_code_name(name) or (archs[0] if len(archs) == 1 else None)
