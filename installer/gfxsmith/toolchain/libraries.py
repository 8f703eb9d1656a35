"""Which of ROCm's libraries an installed distribution links, and where they are."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import PackagePath, PathDistribution
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from gfxsmith.packages.interpreter import Distribution
from gfxsmith.toolchain.downloaded import CORE, LIBRARIES
from gfxsmith.toolchain.installed import DISTRIBUTION


def library_directories(site: Iterable[Path], prefix: Path | None) -> list[Path]:
    """List the directories that hold ROCm's libraries.

    AMD's packages are preferred to the tree at `prefix`, since torch loads those. A distribution's
    directories are known to the loader already.
    """
    packages = (CORE, "_rocm_sdk_libraries*")
    roots = [
        root for directory in site for name in packages for root in sorted(directory.glob(name))
    ]
    if not roots and prefix and prefix != DISTRIBUTION:
        roots = [prefix]
    return [root / lib for root in roots for lib in LIBRARIES if (root / lib).is_dir()]


def modules_of(distributions: Iterable[Distribution]) -> list[str]:
    """Name the distributions' top-level modules."""
    code = (f for f in _files(distributions) if ".so" in f.suffixes or f.suffix == ".py")
    return sorted({file.parts[0].partition(".")[0] for file in code if file.parts[0] != ".."})


def linked(distributions: Iterable[Distribution], directories: Sequence[Path]) -> list[Path]:
    """Return the libraries in `directories` that the distributions link."""
    libraries = (Path(file.locate()) for file in _files(distributions) if ".so" in file.suffixes)
    wanted = {name for library in libraries for name in needed_by(library)}
    found = (next((f / name for f in directories if (f / name).is_file()), None) for name in wanted)
    return sorted(filter(None, found))


def _files(distributions: Iterable[Distribution]) -> Iterator[PackagePath]:
    for distribution in distributions:
        yield from PathDistribution(distribution.metadata).files or ()


def needed_by(library: Path) -> Iterator[str]:
    """Name the libraries that a library links."""
    try:
        with library.open("rb") as stream:
            for segment in ELFFile(stream).iter_segments("PT_DYNAMIC"):
                yield from (tag.needed for tag in segment.iter_tags("DT_NEEDED"))  # type: ignore[attr-defined]
    except (OSError, ELFError):  # validation reports a missing or damaged library
        return
