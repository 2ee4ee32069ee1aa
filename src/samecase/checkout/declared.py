"""What a version's lock and requirement files ask for, without their comments and layout."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samecase.content import as_json
from samecase.project import file_hash

_TOML_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml")
_LISTS = (
    "*requirements*.txt",
    "*requirements*.in",
    "requirements*.lock",
    "constraints*.txt",
    "requirements/*.txt",
)
_PYTHON = (*_TOML_LOCKS, *_LISTS, "pyproject.toml", "Pipfile.lock", "environment.y*ml", "pixi.lock")
_OTHER_LANGUAGES = (
    "package-lock.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock*",
    "deno.lock",
    "go.mod",
    "Cargo.lock",
    "Gemfile.lock",
    "composer.lock",
    "gradle.lockfile",
    "packages.lock.json",
)
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)")


class Declared:
    """`folders` and the globs `named` are relative to `top`, like the names of the files."""

    def __init__(
        self, top: Path, folders: Iterable[Path], named: Iterable[str], *, is_python: bool
    ) -> None:
        usual = _PYTHON if is_python else _PYTHON + _OTHER_LANGUAGES
        paths = [path for folder in folders for name in usual for path in (top / folder).glob(name)]
        paths += [path for pattern in named for path in top.glob(pattern)]
        self.hashes: dict[str, str] = {}
        self.entries: dict[str, list[str]] = {}
        for path in paths:
            name = path.relative_to(top).as_posix()
            if path.is_file() and name not in self.hashes:
                self.hashes[name] = file_hash(path)
                self.entries[name] = sorted({e for e in _entries(path) if _name(e) != "samecase"})
                included = (path.parent.resolve() / each for each in _includes(self.entries[name]))
                paths += [each for each in map(Path.resolve, included) if each.is_relative_to(top)]

    def files_unlike(self, other: "Declared") -> list[str]:
        names = sorted({*self.entries, *other.entries})
        return [n for n in names if self.entries.get(n, []) != other.entries.get(n, [])]

    def libraries_unlike(self, other: "Declared") -> list[str]:
        changed = {
            _name(entry)
            for file in self.files_unlike(other)
            for entry in {*self.entries.get(file, [])} ^ {*other.entries.get(file, [])}
        }
        return sorted(filter(None, changed))

    def unmet(self, libraries: Iterable[str], versions: Mapping[str, str]) -> Iterator[str]:
        """Those of the libraries that are installed in a version that a file does not allow."""
        wanted = {*libraries} & {*versions}
        for file, entries in self.entries.items():
            allowed: dict[str, list[Requirement]] = {}
            for each in filter(None, map(_requirement, entries)):
                if canonicalize_name(each.name) in wanted and _applies_here(each):
                    allowed.setdefault(canonicalize_name(each.name), []).append(each)
            for name, choices in allowed.items():
                if not any(c.specifier.contains(versions[name], prereleases=True) for c in choices):
                    yield f"{name} {versions[name]} where {file} asks for {choices[0].specifier}"


def _entries(path: Path) -> list[str]:
    """A file that cannot be understood counts as a whole."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if path.name == "pyproject.toml":
            return list(_project_entries(tomllib.loads(path.read_text("utf-8-sig"))))
        if any(map(path.match, _TOML_LOCKS)):
            return list(_lock_entries(tomllib.loads(path.read_text("utf-8-sig"))))
        if path.suffix in (".txt", ".in") or any(map(path.match, _LISTS)):
            return _list_entries(path.read_bytes())
    return [f"#{file_hash(path)}"]


def _project_entries(tables: dict[str, Any]) -> Iterator[str]:
    project, tools = tables.get("project", {}), tables.get("tool", {})
    for group in (
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
    ):
        yield from (entry.strip() for entry in group)
    for tool, key in (("poetry", "dependencies"), ("uv", "sources")):
        listed = tools.get(tool, {}).get(key, {})
        yield from (f"#{name} {as_json(listed[name])}" for name in listed if name != "samecase")


def _lock_entries(tables: dict[str, Any]) -> Iterator[str]:
    for package in tables["package" if "package" in tables else "packages"]:
        source = package.get("source", {})
        if source.get("editable") or source.get("virtual") or package["name"] == "samecase":
            continue  # The project's own code is compared as code.
        if version := package.get("version"):
            yield f"{package['name']}=={version}"
        origins = {**package, **source}
        for key in ("git", "revision", "resolved_reference", "vcs", "url", "path", "directory"):
            if key in origins:
                yield f"#{package['name']} {as_json(origins[key])}"


def _list_entries(data: bytes) -> list[str]:
    # Requirements are ASCII. So this reads them in any encoding, such as PowerShell's UTF-16.
    text = data.decode("utf-8-sig", errors="ignore").replace("\0", "")
    bare = re.sub(r"(^|[ \t])#.*|--hash[= ]\S+|\\\r?$", "", text, flags=re.MULTILINE)
    return [line.strip() for line in bare.splitlines() if line.strip()]


def _includes(entries: list[str]) -> list[str]:
    return [match[1] for match in map(_INCLUDE.fullmatch, entries) if match]


def _requirement(entry: str) -> Requirement | None:
    try:
        return Requirement(entry)
    except InvalidRequirement:
        return None


def _name(entry: str) -> str | None:
    requirement = _requirement(entry)
    return canonicalize_name(requirement.name) if requirement else None


def _applies_here(requirement: Requirement) -> bool:
    return not requirement.marker or requirement.marker.evaluate()
