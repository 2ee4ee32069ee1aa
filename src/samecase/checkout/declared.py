"""What a version's lock and requirement files ask for, without their comments and layout."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samecase.checkout import locks
from samecase.content import as_json, digest
from samecase.project import file_hash

_LISTS = (
    "*requirements*.txt",
    "*requirements*.in",
    "requirements*.lock",
    "constraints*.txt",
    "requirements/*.txt",
)
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)")


_NOT_UNDERSTOOD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Declared:
    """`folders` and the globs `named` are relative to `top`, like the names of the files."""

    def __init__(self, top: Path, folders: Iterable[Path], named: Iterable[str]) -> None:
        usual = (*_LISTS, *locks.PYTHON, *locks.OTHER_LANGUAGES)
        paths = [path for folder in folders for name in usual for path in (top / folder).glob(name)]
        paths += [path for pattern in named for path in top.glob(pattern)]
        self.hashes: dict[str, str] = {}
        self.entries: dict[str, list[str]] = {}
        """An approval is tied to these, so their form must stay as it is."""
        self._versions: dict[str, set[tuple[str, str]]] = {}
        self.python = locks.Listing()
        self._listings: dict[str, locks.Listing] = {}
        for path in paths:
            name = path.relative_to(top).as_posix()
            if path.is_file() and name not in self.hashes:
                self.hashes[name] = file_hash(path)
                self.entries[name] = sorted({e for e in _entries(path) if _name(e) != "samecase"})
                self._read_versions(name, path)
                included = (path.parent.resolve() / each for each in _includes(self.entries[name]))
                paths += [each for each in map(Path.resolve, included) if each.is_relative_to(top)]

    def _read_versions(self, file: str, path: Path) -> None:
        """A change under the name "" is of no library in particular."""
        listing = self._listings[file] = self.python if is_python(file) else locks.Listing()
        readers = (locks.PYTHON | locks.OTHER_LANGUAGES).items()
        read = next((read for name, read in readers if path.match(name)), None)
        versions = {("", self.hashes[file])}
        if read:
            with suppress(*_NOT_UNDERSTOOD):
                versions = set(read(path, listing))
        elif _is_list(path):
            versions = {(_name(e) or "", e) for e in self.entries[file] if not _includes([e])}
            if "constraints" not in path.name:
                asked = {name for name, _ in versions if name}
                listing.ask_for(asked, is_development=locks.is_for_development(path.name))
        self._versions[file] = {each for each in versions if each[0] != "samecase"}

    @property
    def python_libraries(self) -> set[str]:
        return {n for file, each in self._versions.items() if is_python(file) for n, _ in each if n}

    def changes_since(self, other: "Declared") -> dict[str, set[str]]:
        """The libraries that differ, by file."""
        files = sorted(self._versions | other._versions)
        pairs = {f: self._versions.get(f, set()) ^ other._versions.get(f, set()) for f in files}
        return {file: {name for name, _ in each} for file, each in pairs.items() if each}

    def libraries_unlike(self, other: "Declared") -> list[str]:
        return sorted(
            {name for names in self.changes_since(other).values() for name in names} - {""}
        )

    def hash_of_change(self, later: "Declared") -> str:
        files = sorted(self.entries | later.entries)
        pairs = [[side.entries.get(file) for side in (self, later)] for file in files]
        changed = [pair for pair in pairs if (pair[0] or []) != (pair[1] or [])]
        in_groups = [sorted(side._versions.get(f, ())) for f in files for side in (self, later)]
        return digest(changed or in_groups)[:12]

    def may_need(self, file: str) -> set[str]:
        """The file's libraries, but for those that serve only development."""
        names = {name for name, _ in self._versions.get(file, ())}
        return names and names - self._listings[file].only_for_development()

    def unmet(self, libraries: Iterable[str], versions: Mapping[str, str]) -> dict[str, str]:
        """Those of the libraries that are installed in a version that a file does not allow."""
        wanted, unmet = {*libraries} & {*versions}, {}
        for file, entries in self.entries.items():
            allowed: dict[str, list[Requirement]] = {}
            for each in filter(None, map(_requirement, entries)):
                if canonicalize_name(each.name) in wanted and _applies_here(each):
                    allowed.setdefault(canonicalize_name(each.name), []).append(each)
            for name, choices in allowed.items():
                if not any(c.specifier.contains(versions[name], prereleases=True) for c in choices):
                    asked = choices[0].specifier
                    unmet[name] = f"{name} {versions[name]} where {file} asks for {asked}"
        return unmet


def is_python(file: str) -> bool:
    return not any(map(Path(file).match, locks.OTHER_LANGUAGES))


def _is_list(path: Path) -> bool:
    return path.suffix in (".txt", ".in") or any(map(path.match, _LISTS))


def _entries(path: Path) -> list[str]:
    """A file that cannot be understood counts as a whole."""
    with suppress(*_NOT_UNDERSTOOD):
        if path.name == "pyproject.toml":
            return list(_project_entries(tomllib.loads(path.read_text("utf-8-sig"))))
        if any(map(path.match, locks.TOML_LOCKS)):
            return list(_lock_entries(tomllib.loads(path.read_text("utf-8-sig"))))
        if _is_list(path):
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
