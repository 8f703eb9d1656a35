"""Reads the requirements in a pyproject.toml: the standard tables, uv's and Poetry's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.urls import index_at
from gfxsmith.packages.exported import read_without_export
from gfxsmith.packages.requirements import Line, Listing, parse_line, read_pip_file

PYTHON = "python"  # as a requirement's name, the interpreter
_DEV = "dev-dependencies"


class Pyproject:
    """A pyproject.toml. A value of the wrong type is a UsageError that names the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._top = read_without_export(path)
        with self._reading():
            tools = self._top.get("tool", {})
            self._project = dict(self._top.get("project", {}))
            self._uv, self._poetry = dict(tools.get("uv", {})), dict(tools.get("poetry", {}))
            self._files = dict(tools.get("setuptools", {}).get("dynamic", {}))
            self.name = canonicalize_name(self._project.get("name") or self._poetry.get("name", ""))
            self.version = str(self._project.get("version") or self._poetry.get("version", ""))
            self.build_system = dict(self._top.get("build-system", {}))
            self._dynamic = set(self._project.get("dynamic", ()))

    @property
    def is_static(self) -> bool:
        """Whether it lists the project's dependencies, so that no setup.py needs to be asked."""
        if self._project and "dependencies" not in self._dynamic:
            return True
        return "dependencies" in self._poetry or "dependencies" in self._files

    @property
    def is_package(self) -> bool:
        """False for a project that says that only its dependencies are to be installed."""
        return False not in (self._uv.get("package"), self._poetry.get("package-mode"))

    @property
    def extras(self) -> list[str]:
        tables = (self._project, self._files)
        standard = (name for each in tables for name in each.get("optional-dependencies", {}))
        return sorted(set(map(canonicalize_name, (*standard, *self._poetry.get("extras", {})))))

    def add_dependencies(self, listing: Listing, extras: Sequence[str] = ()) -> None:
        """Add its dependencies, its Python, and those extras with the ones that they name."""
        with self._reading():
            self._add(listing, self._main(listing), extras)
            if python := self._python():
                text = f"{PYTHON}{SpecifierSet(python)}"
                listing.lines.append(parse_line(text, str(self.path)))

    def add_groups(self, listing: Listing, names: Sequence[str]) -> None:
        """Add dependency groups: standard ones, uv's `dev` and Poetry's."""
        from packaging.dependency_groups import resolve_dependency_groups

        with self._reading():
            standard = self._top.get("dependency-groups", {})
            poetry = {
                k: v.get("dependencies", {}) for k, v in self._poetry.get("group", {}).items()
            }
            poetry |= {"dev": self._poetry[_DEV]} if _DEV in self._poetry else {}
            of_uv = {"dev": self._uv[_DEV]} if _DEV in self._uv else {}
            for name in map(canonicalize_name, names):
                self._choose("group", name, {**standard, **poetry, **of_uv})
                texts = [*of_uv.get(name, ())]
                if name in _by_name(standard):
                    texts += resolve_dependency_groups(standard, name)
                of_poetry = self._of_poetry(_by_name(poetry).get(name, {}))
                self._add(listing, [*self._lines(texts), *of_poetry], (), name)

    def _add(
        self, listing: Listing, lines: list[Line], extras: Sequence[str], group: str = ""
    ) -> None:
        chosen: list[str] = list(dict.fromkeys(map(canonicalize_name, extras)))
        lines += (line for extra in chosen for line in self._extra(extra, listing))
        for line in lines:
            if line.name != self.name or not line.name:
                listing.lines += self._from_sources(line, chosen, group)
            elif not line.marker or Marker(line.marker).evaluate({"extra": ""}):
                for extra in (extra for extra in line.extras if extra not in chosen):
                    chosen.append(extra)
                    lines += self._extra(extra, listing)
        listing.tied |= {line.name: line.index for line in listing.lines if line.index}
        if self.path not in listing.files:
            listing.files.append(self.path)
            listing.constraints += self._lines(self._uv.get("constraint-dependencies", ()))
            listing.overrides += self._lines(self._uv.get("override-dependencies", ()))
            names = self._uv.get("exclude-dependencies", ())
            listing.excluded += (canonicalize_name(n) for n in names if isinstance(n, str))
            for source in self._poetry.get("source", ()):
                if "url" in source and source.get("priority") != "explicit":
                    listing.indexes.append(index_at(source["url"], self.path.parent))

    def _main(self, listing: Listing) -> list[Line]:
        if self._project and "dependencies" not in self._dynamic:
            return self._lines(self._project.get("dependencies", ()))
        if "dependencies" in self._files:
            return self._in_files(self._files["dependencies"], listing)
        table = self._poetry.get("dependencies", {})
        needed = {k: v for k, v in table.items() if not _is_optional(v)}
        return list(self._of_poetry(needed))

    def _extra(self, name: str, listing: Listing) -> list[Line]:
        standard = self._project.get("optional-dependencies", {})
        in_files, poetry = (
            self._files.get("optional-dependencies", {}),
            self._poetry.get("extras", {}),
        )
        found = self._choose("extra", name, {**poetry, **in_files, **standard})
        if name in _by_name(standard):
            return self._lines(found)
        if name in _by_name(in_files):
            return self._in_files(found, listing)
        table = _by_name(self._poetry.get("dependencies", {}))
        names = (parse_line(text, str(self.path)).name for text in found)
        return list(self._of_poetry({each: table[each] for each in names if each in table}))

    def _choose(self, kind: str, name: str, table: Mapping[str, Any]) -> Any:
        if name not in (known := _by_name(table)):
            choices = f"choose from {', '.join(known)}" if known else "leave it out"
            hint = did_you_mean(name, known, otherwise=choices)
            raise UsageError(f"{self.path} has no {kind} {name}", hint=hint)
        return known[name]

    def _python(self) -> str:
        if wanted := self._project.get("requires-python"):
            return str(wanted)
        if not (wanted := self._poetry.get("dependencies", {}).get(PYTHON)):
            return ""
        from poetry.core.constraints.version import parse_constraint

        parts = parse_constraint(wanted).flatten()  # of alternatives, the newest
        text = str(parts[-1])
        return "" if text == "*" else f"=={text}" if text[0].isdigit() else text

    def _lines(self, texts: Sequence[str]) -> list[Line]:
        if isinstance(texts, str):
            raise TypeError("expected a list of requirements")
        root = self.path.parent
        # As PDM, uv and Hatch name the project's directory.
        plain = (
            t.replace("file:///${PROJECT_ROOT}", ".").replace("{root:uri}", ".") for t in texts
        )
        return [parse_line(text, str(self.path), [root]) for text in plain]

    def _in_files(self, table: Mapping[str, Any], listing: Listing) -> list[Line]:
        own, names = Listing(), table["file"]
        for name in [names] if isinstance(names, str) else names:
            read_pip_file(self.path.parent / name, own, self.path.parent)
        listing.files += own.files
        return own.lines

    def _of_poetry(self, table: Mapping[str, Any]) -> Iterator[Line]:
        sources = {s["name"].lower(): s.get("url", "") for s in self._poetry.get("source", ())}
        for name, given in table.items():
            from poetry.core.factory import Factory

            for each in [] if name.lower() == PYTHON else _listed(given):
                table = each if isinstance(each, dict) else {}
                if "path" in table:
                    line = self._lines([f"{name}[{','.join(table.get('extras', ()))}]"])[0]
                    yield self._at_path(line, table["path"], bool(table.get("develop")))
                else:
                    text = Factory.create_dependency(name, each).to_pep_508(with_extras=False)
                    text = re.sub(r"\([^()]*\|\| *", "(", text)  # of alternatives, the newest
                    index = sources.get(table.get("source", "").lower(), "")
                    yield replace(self._lines([text])[0], index=index)

    def _from_sources(self, line: Line, extras: Sequence[str], group: str) -> list[Line]:
        """Apply uv's sources. One that has a marker makes a line of its own."""
        found: list[Line] = []
        others = []
        for source in _listed(_by_name(self._uv.get("sources", {})).get(line.name, [])):
            if source.get("extra") not in (None, *extras) or source.get("group", group) != group:
                continue
            marker = source.get("marker", "")
            if "index" in source and marker and not Marker(marker).evaluate():
                continue
            sourced = self._from_source(line, source)
            if not marker or "index" in source:
                return [*found, sourced]
            both = f"({line.marker}) and ({marker})" if line.marker else marker
            found.append(replace(sourced, marker=str(Marker(both))))
            others.append(Marker(marker).evaluate())
        return found if any(others) else [*found, line]

    def _from_source(self, line: Line, source: Mapping[str, Any]) -> Line:
        if "index" in source:
            return replace(line, index=self._index(source["index"]))
        if source.get("workspace"):
            return self._at_path(line, self._member(line.name), source.get("editable", True))
        if "path" in source:
            return self._at_path(line, source["path"], bool(source.get("editable")))
        url = source.get("url") or f"git+{source['git'].removeprefix('git+')}"
        ref = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        part = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return replace(line, url=url + ref + part, versions="")

    def _at_path(self, line: Line, path: str | Path, editable: bool) -> Line:
        found = self._lines([f"{line.name} @ {(self.path.parent / path).absolute().as_uri()}"])[0]
        return replace(line, url=found.url, path=found.path, versions="", editable=editable)

    def _index(self, name: str) -> str:
        """Find an index in this file or its workspace's. PyPI must not take its place."""
        for file in filter(Path.is_file, (root / "pyproject.toml" for root in self.path.parents)):
            for index in Pyproject(file)._uv.get("index", ()):
                if index.get("name") == name:
                    return index_at(index["url"], file.parent).url
        message = f"{self.path}: no index is named {name}"
        raise UsageError(message, hint="add it as [[tool.uv.index]]")

    def _member(self, name: str) -> Path:
        """Find a member of the workspace that this project heads, or belongs to."""
        for root in self.path.parents:
            if (file := root / "pyproject.toml").is_file():
                patterns = Pyproject(file)._uv.get("workspace", {}).get("members", ())
                members = (path for each in patterns for path in root.glob(f"{each}/{file.name}"))
                if found := next((p for p in (file, *members) if Pyproject(p).name == name), None):
                    return found.parent
        message = f"{self.path}: no member of the workspace is named {name}"
        raise UsageError(message, hint="check tool.uv.workspace")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError, ExceptionGroup) as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            message = f"the requirements in {self.path} cannot be read: {cause}"
            raise UsageError(message, hint="fix the file, as pip or uv reports it") from error


def _by_name(table: Mapping[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_optional(given: Any) -> bool:
    return any(isinstance(each, dict) and each.get("optional") for each in _listed(given))
