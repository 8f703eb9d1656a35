import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware.arch import Default, Known, load_archs

TABLE = load_archs()


@pytest.mark.parametrize(
    ("text", "archs"),
    [
        ("GFX90A", "gfx90a"),
        (" gfx942:sramecc+:xnack- ", "gfx942"),
        ("gfx942,gfx90a; gfx1100 gfx942,", "gfx1100 gfx90a gfx942"),
        ("['gfx942', 'gfx950']", "gfx942 gfx950"),
        ("gfx1300", "gfx1300"),
        ("mi-300x", "gfx942"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("AMD Radeon™ RX 7900 XTX", "gfx1100"),
        ("AMD_Radeon_RX_7900_XTX", "gfx1100"),
        ("rx7900xtx", "gfx1100"),
        ("AMD Radeon(TM) 8060S Graphics", "gfx1151"),
        ("Radeon AI PRO R9700", "gfx1201"),
        ("w7900", "gfx1100"),
        ("RX 9060 XT 16GB", "gfx1200"),
        ("RX 6800 RX 6800M RX 6800S", "gfx1030 gfx1031 gfx1032"),
        ("RX 5600M, Pro 5600M", "gfx1010 gfx1011"),
        ("MI250X gfx1201 RX 7800 XT MI100", "gfx1101 gfx1201 gfx908 gfx90a"),
    ],
)
def test_what_people_type(text, archs):
    assert TABLE.parse([text]) == tuple(map(Known, archs.split()))


def test_default_is_not_known_gfx1100():
    assert TABLE.parse(["Default"]) == (Default(),) != TABLE.parse(["gfx1100"])
    assert TABLE.parse([]) == ()


def test_every_product_leads_to_its_arch():
    for row in TABLE.rows.values():
        for product in set(row.products) - {"Radeon 840M", "RX 6750 GRE"}:
            assert TABLE.parse([product]) == (Known(row.name),)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("gxf942", "gfx942?"),
        ("gfx 942", "gfx942?"),
        ("942", "gfx942?"),
        ("gfx942:xnak-", "gfx942?"),
        ("10.3.0", "gfx1030?"),
        ("MI300Z", "(gfx942)?"),
        ("RX 7800 XTX", "RX 7800 XT (gfx1101)?"),
        ("RX 6800 XY", "RX 6800 XT (gfx1030)?"),
        ("RDNA 4", "one of gfx1200, gfx1201?"),
        ("gfx120X-all", "one of gfx1200, gfx1201?"),
        ("gfx11-generic", "one of gfx1100, "),
        ("Radeon 840M", "name the arch"),
        ("gfx000", "name an arch"),
        ("AMD Radeon Graphics", "name an arch"),
        ("gfx942; rm -rf", "name an arch"),
        (" , ", "name an arch"),
        ("gfx942 " * 1000, "once"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_an_error_with_a_hint(text, hint):
    with pytest.raises(UsageError) as raised:
        TABLE.parse([text])
    assert hint in raised.value.hint
