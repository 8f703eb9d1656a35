import pytest

from gfxsmith.binaries.scan import scan


@pytest.fixture
def scanned(tmp_path):
    """Scan some bytes as the file lib.so."""

    def scan_bytes(data):
        path = tmp_path / "lib.so"
        path.write_bytes(data)
        return scan(path)

    return scan_bytes
