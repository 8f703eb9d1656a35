"""Small real wheels, and a package index on loopback that serves them."""

import base64
import hashlib
import io
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from packaging.utils import canonicalize_name

from tests.support.binaries import bundle, library


def _listed(path, data):
    data = data.encode() if isinstance(data, str) else data
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{path},sha256={digest},{len(data)}\n"


def wheel(folder, name, version, files=None, requires=(), extras=(), scripts=None):
    stem = f"{name.replace('-', '_')}-{version}"
    headers = [f"Name: {name}", f"Version: {version}"]
    headers += [f"Provides-Extra: {extra}" for extra in extras]
    headers += [f"Requires-Dist: {text}" for text in requires]
    members = dict(files or {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"})
    members[f"{stem}.dist-info/METADATA"] = "\n".join(["Metadata-Version: 2.1", *headers, ""])
    members[f"{stem}.dist-info/WHEEL"] = (
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    if scripts:
        lines = [f"{command} = {target}" for command, target in scripts.items()]
        members[f"{stem}.dist-info/entry_points.txt"] = "\n".join(["[console_scripts]", *lines])
    record = f"{stem}.dist-info/RECORD"
    members[record] = "".join(map(_listed, members, members.values())) + f"{record},,\n"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return path


def torch_files(version, hip="6.4.43484", archs=("gfx942", "gfx1100")):
    """What gfxsmith reads of a torch. It computes nothing."""
    files = {
        "torch/__init__.py": "from . import version\n__version__ = version.__version__\n",
        "torch/version.py": f"__version__ = {version!r}\nhip: str = {hip!r}\n",
    }
    return files | ({"torch/lib/libtorch_hip.so": library(bundle(*archs))} if hip else {})


def tarball(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            data = data.encode() if isinstance(data, str) else data
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Index:
    """`asked` lists the paths that were requested."""

    def __init__(self, folder, url, asked, hashes=True):
        self.folder, self.url, self.asked, self.hashes = folder, url, asked, hashes

    def add(self, name, version, files=None, **metadata):
        return self.publish(name, wheel(self.folder / ".made", name, version, files, **metadata))

    def publish(self, name, path):
        project = self.folder / canonicalize_name(name)
        project.mkdir(exist_ok=True)
        (project / path.name).symlink_to(path)
        with (project / "index.html").open("a") as page:
            fragment = f"#sha256={sha256(path)}" if self.hashes else ""
            page.write(f'<a href="{quote(path.name)}{fragment}">{path.name}</a>\n')
        return path


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def index(folder, missing=404, hashes=True):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            if self.command == "GET":
                asked.append(self.path)

        def log_message(self, *arguments):
            pass

        def send_error(self, code, *arguments):
            super().send_error(missing if code == 404 else code, *arguments)

    folder.mkdir(parents=True)
    with serving(partial(Handler, directory=folder)) as url:
        yield Index(folder, url, asked, hashes)
