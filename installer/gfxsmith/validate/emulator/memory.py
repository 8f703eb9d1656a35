"""Device memory: separate buffers, far apart, with every access checked."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gfxsmith.validate.emulator.stops import Fault

_SPACING_BITS = 40


class Memory:
    """Each buffer lies across a 4 GiB boundary, so that a lost carry in an address is a fault."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._bases: list[int] = []
        self._buffers: list[NDArray[np.uint8]] = []

    def allocate(self, name: str, data: bytes) -> int:
        base = ((len(self._names) + 1) << _SPACING_BITS) - len(data) // 32 * 16
        self._names.append(name)
        self._bases.append(base)
        self._buffers.append(np.frombuffer(data, np.uint8).copy())
        return base

    def contents(self) -> Mapping[str, bytes]:
        return {name: data.tobytes() for name, data in zip(self._names, self._buffers, strict=True)}

    def load(self, addresses: NDArray[np.uint64], size: int) -> NDArray[np.uint8]:
        """One row of `size` bytes for each address."""
        rows = np.empty((len(addresses), size), np.uint8)
        for buffer, chosen, places in self._locate(addresses, size, "read"):
            rows[chosen] = buffer[places]
        return rows

    def store(self, addresses: NDArray[np.uint64], rows: NDArray[np.uint8]) -> None:
        for buffer, chosen, places in self._locate(addresses, rows.shape[1], "write"):
            buffer[places] = rows[chosen]

    def _locate(
        self, addresses: NDArray[np.uint64], size: int, verb: str
    ) -> list[tuple[NDArray[np.uint8], NDArray[np.bool_], NDArray[np.int64]]]:
        nearest = (addresses + 2 ** (_SPACING_BITS - 1)) >> _SPACING_BITS
        found = []
        for slot in set(nearest.tolist()):
            chosen = nearest == slot
            if not 1 <= slot <= len(self._names):
                raise Fault(f"a {verb} at {addresses[chosen][0]:#x} is in no buffer")
            name, buffer = self._names[slot - 1], self._buffers[slot - 1]
            offsets = addresses[chosen].astype(np.int64) - self._bases[slot - 1]
            if (stray := offsets[(offsets < 0) | (offsets + size > len(buffer))]).size:
                raise Fault(
                    f"a {verb} at byte {stray[0]} of {name} is outside its {len(buffer)} bytes"
                )
            found.append((buffer, chosen, offsets[:, None] + np.arange(size)))
        return found
