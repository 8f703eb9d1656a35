"""Does a `when` table hold, and if not, why."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.model.archinfo import ArchInfo
from gfxsmith.model.recipe import When


def unmet(
    when: When, archs: Sequence[ArchInfo], versions: Mapping[str, str | None]
) -> Iterator[str]:
    """`versions` has rocm, torch and python. A range applies to the base version, so that a
    release candidate of 7.0 meets >=7.0.
    """
    for arch in archs:
        if when.arch and arch.name not in when.arch:
            yield f"it supports {', '.join(when.arch)}, not {arch.name}"
        elif when.family and arch.family not in when.family:
            found = arch.family or "of no known family"
            yield f"it supports {', '.join(when.family)}, and {arch.name} is {found}"
        elif missing := set(when.features) - arch.feature_names:
            yield f"it needs {', '.join(sorted(missing))}, which {arch.name} lacks"
    for key, wanted in (("rocm", when.rocm), ("torch", when.torch), ("python", when.python)):
        version = versions.get(key)
        if wanted and not (version and Version(version).base_version in SpecifierSet(wanted)):
            yield f"it needs {key} {wanted}, not {version or 'none'}"
