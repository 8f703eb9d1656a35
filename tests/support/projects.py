"""Projects of a user's own, and sdists that need torch to build. They build in a moment."""

import tomli_w

from tests.support.index import tarball

# Packs every package at the top or under src. With `torch` among its tools it imports that, as an
# extension's setup.py does, and records its version.
BACKEND = """
import pathlib, tomllib, zipfile

def build_wheel(out, config_settings=None, metadata_directory=None):
    top = tomllib.loads(pathlib.Path("pyproject.toml").read_text())
    about, files = top["project"], {}
    for root in map(pathlib.Path, (".", "src")):
        for package in (path.parent for path in root.glob("*/__init__.py")):
            files |= {str(p.relative_to(root)): p.read_bytes() for p in package.rglob("*.*")}
            if "torch" in top["build-system"]["requires"]:
                import torch
                files[f"{package.name}/built.py"] = f"TORCH = {torch.__version__!r}"
    stem = f"{about['name'].replace('-', '_')}-{about['version']}"
    lines = ["Metadata-Version: 2.1", f"Name: {about['name']}", f"Version: {about['version']}"]
    lines += [f"Requires-Dist: {text}" for text in about["dependencies"]]
    files[f"{stem}.dist-info/METADATA"] = "\\n".join(lines) + "\\n"
    tags = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any"
    files[f"{stem}.dist-info/WHEEL"] = tags
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\\n" for path in [*files, record])
    with zipfile.ZipFile(f"{out}/{stem}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{stem}-py3-none-any.whl"
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def project_files(name, version="1.0", requires=(), *, torch=False, dynamic=False, **about):
    """With `dynamic`, uv has to run the backend to learn the requirements."""
    system = {"requires": ["torch"] * torch, "build-backend": "backend", "backend-path": ["."]}
    about = {"name": name, "version": version, "dependencies": list(requires)} | about
    files = {
        "pyproject.toml": tomli_w.dumps({"build-system": system, "project": about}),
        "backend.py": BACKEND,
        f"src/{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n",
    }
    if dynamic:
        files["PKG-INFO"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files["PKG-INFO"] += "".join(f"Requires-Dist: {text}\n" for text in requires)
        hidden = about | {"dynamic": ["dependencies"]}
        files["pyproject.toml"] = tomli_w.dumps({"build-system": system, "project": hidden})
    return files


def publish_sdist(pypi, name, version="1.0", requires=(), **keys):
    top = f"{name.replace('-', '_')}-{version}"
    files = {f"{top}/{k}": v for k, v in project_files(name, version, requires, **keys).items()}
    return pypi.publish(name, tarball(pypi.folder / ".made" / f"{top}.tar.gz", files))
