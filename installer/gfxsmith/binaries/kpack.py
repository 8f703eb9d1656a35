"""kpack: device code that was split off its libraries, into archives for each arch."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gfxsmith.binaries.elf import unpack_map
from gfxsmith.binaries.span import Malformed, Span
from gfxsmith.binaries.targets import Target

MAGIC = b"KPAK"
SECTION = ".rocm_kpack_ref"
MAX_SEARCH_PATHS = 64

# The targets of each translation unit, by names such as "lib/libtorch_hip.so#7".
Index = Mapping[str, frozenset[Target]]


@dataclass(frozen=True, slots=True)
class Reference:
    """What a split library says of its code: its name in the archives, and where those lie."""

    name: str
    search_paths: tuple[str, ...]

    @property
    def patterns(self) -> list[str]:
        """Globs for the archives of every arch, relative to the library's folder."""
        return [glob.escape(path).replace("@GFXARCH@", "*", 1) for path in self.search_paths]

    def units(self, indexes: Iterable[Index]) -> list[frozenset[Target]]:
        merged: defaultdict[str, frozenset[Target]] = defaultdict(frozenset)
        for index in indexes:
            for name, targets in index.items():
                if self.name in (name, name.rpartition("#")[0]):
                    merged[name] |= targets
        return list(merged.values())


def read_reference(section: Span) -> Reference:
    fields = unpack_map(section, "the kpack reference")
    name, paths = fields.get("kernel_name"), fields.get("kpack_search_paths")
    if not isinstance(name, str) or not isinstance(paths, list):
        raise Malformed("the kpack reference lacks kernel_name or kpack_search_paths")
    if len(paths) > MAX_SEARCH_PATHS or any("\0" in str(path) for path in paths):
        raise Malformed(f"the kpack reference must hold at most {MAX_SEARCH_PATHS} valid paths")
    return Reference(name, tuple(map(str, paths)))


def read_index(archive: Span) -> Index:
    version, index_at = archive.unpack("<4xIQ", 0, "the kpack header")
    if version != 1:
        raise Malformed(f"it is a kpack archive of unknown version {version}")
    archive.part(index_at, 1, "the kpack index")
    toc = unpack_map(archive.after(index_at), "the kpack index").get("toc")
    if not isinstance(toc, dict) or not all(isinstance(archs, dict) for archs in toc.values()):
        raise Malformed("the kpack index has no table of contents")
    return {
        str(name): frozenset(Target.parse(str(arch)) for arch in archs)
        for name, archs in toc.items()
    }
