"""Reads which libraries a lock file has, and which of them serve only development.

Each reader adds to one `Listing`. A reader may fail on a shape that it does not know, and the file
then counts as a whole.
"""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from samecase.content import as_json

_DEVELOPMENT = re.compile(
    r"(?<![a-z])(dev|devel|develop|development|tests?|testing|lint|linters?|linting|docs?|"
    r"typing|types|typecheck|mypy|format|style)(?![a-z])"
)
# Conda's files do not say what a package is for.
_LINTERS = {"ruff", "black", "flake8", "isort", "mypy", "pyright", "pylint", "pytest", "pre-commit"}
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)")


def is_for_development(group: str) -> bool:
    """By the name of a group, an extra or a list of requirements."""
    return _DEVELOPMENT.search(group.lower()) is not None


@dataclass
class Listing:
    """The libraries of one language."""

    needs: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    production: set[str] = field(default_factory=set)
    development: set[str] = field(default_factory=set)

    def ask_for(self, names: Iterable[str], *, is_development: bool) -> None:
        (self.development if is_development else self.production).update(names)

    def only_for_development(self) -> set[str]:
        """A library that nothing is known to ask for may be the agent's."""
        for_development = self._needed_by(self.development)
        return for_development - self._needed_by(
            self.production | self.needs.keys() - for_development
        )

    def _needed_by(self, names: set[str]) -> set[str]:
        found, new = set(), names
        while new:
            found |= new
            new = {needed for name in new for needed in self.needs.get(name, ())} - found
        return found


Versions = Iterator[tuple[str, str]]
"""Each library's name, with a text that is different for another version of it."""

Reader = Callable[[Path, Listing], Versions]


def python_names(requirements: Iterable[Any]) -> list[str]:
    found = (_NAME.match(each) for each in requirements if isinstance(each, str))
    return [canonicalize_name(match[1]) for match in found if match]


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig")


def _json(path: Path) -> Any:
    return json.loads(_text(path))


def _outline(text: str) -> Iterator[tuple[str, ...]]:
    """Each line of an indented file, after the lines that it stands under. Without quotes."""
    above: list[tuple[int, str]] = []
    for line in text.splitlines():
        if (words := line.strip()) and not words.startswith("#"):
            depth = len(line) - len(line.lstrip())
            above = [each for each in above if each[0] < depth]
            above.append((depth, re.sub(r"""["']|:( \{\})?$""", "", words)))
            yield tuple(words for _, words in above)


# Python


def pyproject(path: Path, listing: Listing) -> Versions:
    tables = tomllib.loads(_text(path))
    project, tools = tables.get("project", {}), tables.get("tool", {})
    poetry, sources = tools.get("poetry", {}), tools.get("uv", {}).get("sources", {})
    groups = [
        ("", project.get("dependencies", [])),
        ("", poetry.get("dependencies", {})),
        *project.get("optional-dependencies", {}).items(),
        *tables.get("dependency-groups", {}).items(),
        *((name, group.get("dependencies", {})) for name, group in poetry.get("group", {}).items()),
        *(("dev", each) for each in tools.get("pdm", {}).get("dev-dependencies", {}).values()),
        *(("dev", tools.get(t, {}).get("dev-dependencies", [])) for t in ("poetry", "uv", "rye")),
    ]
    for group, asked in groups:
        listing.ask_for(python_names(asked), is_development=is_for_development(group))
        for each in asked:
            version = as_json(asked[each]) if isinstance(asked, dict) else each
            yield from ((name, version) for name in python_names([each]))
    yield from ((canonicalize_name(name), as_json(source)) for name, source in sources.items())


def python_lock(path: Path, listing: Listing) -> Versions:
    """Of uv, Poetry or PDM, or a `pylock.toml`."""

    def names(listed: Iterable[Any]) -> list[str]:
        return python_names(each["name"] if isinstance(each, dict) else each for each in listed)

    tables = tomllib.loads(_text(path))
    for package in tables["package" if "package" in tables else "packages"]:
        name, source = canonicalize_name(package["name"]), package.get("source", {})
        needed, extras = package.get("dependencies", ()), package.get("optional-dependencies", {})
        if source.get("editable") or source.get("virtual"):
            # The project's own code is compared as code.
            groups = [("", needed), *extras.items(), *package.get("dev-dependencies", {}).items()]
            for group, asked in groups:
                listing.ask_for(names(asked), is_development=is_for_development(group))
            continue
        listing.needs[name].update(*map(names, (needed, *extras.values())))
        marked = re.findall(
            r"""([\w.-]+)["'] in (?:dependency_groups|extras)""", str(package.get("marker"))
        )
        for group in package.get("groups") or marked or filter(None, [package.get("category")]):
            listing.ask_for([name], is_development=is_for_development(group))
        keys = (
            "version",
            "git",
            "revision",
            "resolved_reference",
            "vcs",
            "url",
            "path",
            "directory",
        )
        yield name, as_json([(package | source).get(key) for key in keys])


def pipfile_lock(path: Path, listing: Listing) -> Versions:
    for group, packages in _json(path).items():
        for name, facts in packages.items() if group != "_meta" else ():
            listing.ask_for([canonicalize_name(name)], is_development=is_for_development(group))
            yield canonicalize_name(name), as_json(facts | {"hashes": None})


def conda_environment(path: Path, listing: Listing) -> Versions:
    for line in re.sub(r"(^|\s)#.*", "", _text(path), flags=re.MULTILINE).splitlines():
        asked = re.fullmatch(
            r"""\s*- ["']?(?:[\w-]+::)?([A-Za-z0-9][\w.-]*)\s*([\[<>=!~@ ].*)?""", line
        )
        if asked:
            yield from _conda_package(asked[1], line.strip(), listing)
        elif line.strip() and not line.startswith(("name:", "prefix:")):
            yield "", line.strip()


def pixi_lock(path: Path, listing: Listing) -> Versions:
    found = re.findall(r"- (conda|pypi): (\S+)", _text(path))
    for kind, address in found:
        file = address.rpartition("/")[2]
        name = file.rsplit("-", 2)[0] if kind == "conda" else re.split(r"-\d", file)[0]
        yield from _conda_package(name, address, listing) if name != file else [("", address)]
    if not found:
        raise ValueError(path)


def _conda_package(written: str, version: str, listing: Listing) -> Versions:
    name = canonicalize_name(written)
    listing.ask_for({name} & _LINTERS, is_development=True)
    yield name, version


# JavaScript


def _ask_as(package: dict[str, Any], listing: Listing) -> None:
    listing.ask_for(package.get("devDependencies", ()), is_development=True)
    listing.ask_for(_needs(package), is_development=False)


def _needs(package: dict[str, Any]) -> list[str]:
    keys = ("dependencies", "optionalDependencies", "peerDependencies")
    return [name for key in keys for name in package.get(key, ())]


def _ask_as_package_json(folder: Path, listing: Listing) -> None:
    """With those of its workspaces."""
    if (folder / "package.json").is_file():
        package = _json(folder / "package.json")
        members = package.get("workspaces", [])
        patterns = members.get("packages", []) if isinstance(members, dict) else members
        others = (path for pattern in patterns for path in folder.glob(f"{pattern}/package.json"))
        for each in (package, *map(_json, others)):
            _ask_as(each, listing)


def _npm_name(text: str) -> str:
    """From `name@1.0`, `@scope/name@1.0`, `/name/1.0`, `name: 1.0` and the like."""
    name = re.match(r"/?((?:@[^/]+/)?[^@/: ]+)", text)
    if not name:
        raise ValueError(text)
    return name[1]


def npm_lock(path: Path, listing: Listing) -> Versions:
    def nested(package: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, each in package.get("dependencies", {}).items():
            yield f"node_modules/{name}", each
            yield from nested(each)

    lock = _json(path)
    for place, package in lock["packages"].items() if "packages" in lock else nested(lock):
        _, is_installed, name = place.rpartition("node_modules/")
        if is_installed:
            listing.ask_for([name], is_development=bool(package.get("dev")))
            yield name, as_json([package.get("version"), package.get("resolved")])


def yarn_lock(path: Path, listing: Listing) -> Versions:
    _ask_as_package_json(path.parent, listing)
    for head, *under in _outline(_text(path)):
        if head == "__metadata" or "@workspace:" in head:
            continue
        if len(under) == 2 and under[0] in ("dependencies", "optionalDependencies"):
            listing.needs[_npm_name(head)].add(_npm_name(under[1]))
        elif len(under) == 1 and under[0].startswith(("version", "resol")):
            yield _npm_name(head), under[0]


def pnpm_lock(path: Path, listing: Listing) -> Versions:
    kinds = ("dependencies", "optionalDependencies", "devDependencies")
    for lines in _outline(_text(path)):
        match lines:
            case ("importers", _, kind, name) | (kind, name) if kind in kinds:
                listing.ask_for([_npm_name(name)], is_development=kind == "devDependencies")
            case ("packages" | "snapshots", package, kind, name) if kind in kinds:
                listing.needs[_npm_name(package)].add(_npm_name(name))
            case ("packages", package):
                yield _npm_name(package), package
            case ("patchedDependencies", package, *patch):
                yield _npm_name(package), " ".join(patch)


def bun_lock(path: Path, listing: Listing) -> Versions:
    lock = json.loads(re.sub(r",(\s*[}\]])", r"\1", _text(path)))  # It has trailing commas.
    for workspace in lock["workspaces"].values():
        _ask_as(workspace, listing)
    for package, *facts in lock["packages"].values():
        listing.needs[_npm_name(package)].update(*(_needs(f) for f in facts if isinstance(f, dict)))
        yield _npm_name(package), package


def deno_lock(path: Path, listing: Listing) -> Versions:
    _ask_as_package_json(path.parent, listing)
    lock = _json(path)
    packages = lock.get("packages", lock)
    for package, facts in (packages.get("npm", {}) | packages.get("jsr", {})).items():
        needed = (re.sub("^(npm|jsr):", "", each) for each in facts.get("dependencies", ()))
        listing.needs[_npm_name(package)].update(map(_npm_name, needed))
        yield _npm_name(package), package
    yield "", as_json(lock.get("remote"))


# Other languages


def cargo_lock(path: Path, listing: Listing) -> Versions:
    manifest = path.with_name("Cargo.toml")
    tables = tomllib.loads(_text(manifest)) if manifest.is_file() else {}
    for_development = tables.get("dev-dependencies", {}).keys() - tables.get("dependencies", {})
    listing.ask_for(for_development, is_development=True)
    for package in tomllib.loads(_text(path))["package"]:
        name, needed = package["name"], {n.split()[0] for n in package.get("dependencies", ())}
        if "source" in package:
            listing.needs[name] |= needed
            yield name, f"{package['version']} {package['source']}"
        else:
            is_root = name == tables.get("package", {}).get("name")
            listing.ask_for(needed - for_development if is_root else needed, is_development=False)


def gemfile_lock(path: Path, listing: Listing) -> Versions:
    gemfile = path.with_name("Gemfile")
    for *above, line in _outline(_text(gemfile)) if gemfile.is_file() else ():
        if gem := re.match(r"gem[ (]+([\w.-]+)(?:.*\bgroups?\b(.*))?", line):
            blocks = (each.removeprefix("group") for each in above if each.startswith("group"))
            groups = set(re.findall(r"\w+", " ".join([gem[2] or "", *blocks]))) - {"do"}
            groups -= {"require", "false"}
            is_development = bool(groups) and all(map(is_for_development, groups))
            listing.ask_for([gem[1]], is_development=is_development)
    for lines in _outline(_text(path)):
        match lines:
            case (_, "specs", spec):
                yield spec.split()[0], spec
            case (_, "specs", spec, needed):
                listing.needs[spec.split()[0]].add(needed.split()[0])
            case ("GIT", source):
                yield "", source


def composer_lock(path: Path, listing: Listing) -> Versions:
    lock = _json(path)
    for group in ("packages", "packages-dev"):
        for package in lock.get(group) or ():
            listing.ask_for([package["name"]], is_development=group == "packages-dev")
            yield package["name"], as_json([package["version"], package.get("source")])


def gradle_lock(path: Path, listing: Listing) -> Versions:
    for name, version, uses in re.findall(r"^([^#\s]+):(\S+)=(\S*)", _text(path), re.MULTILINE):
        at_run_time = (use for use in uses.lower().split(",") if "runtime" in use)
        listing.ask_for([name], is_development=all("test" in use for use in at_run_time))
        yield name, version


def go_mod(path: Path, listing: Listing) -> Versions:
    """Only a `tool` is known to be for development."""
    for lines in _outline(re.sub(r"//.*", "", _text(path))):
        match " ".join(lines).replace("(", "").replace(")", "").split():
            case ["require", name, version]:
                yield name, version
            case ["tool", command]:
                parts = command.split("/")
                modules = ("/".join(parts[: end + 1]) for end in range(len(parts)))
                direct = re.findall(r"(\S+) v\S+\s*$", _text(path), re.MULTILINE)
                listing.ask_for({*modules} - {*direct}, is_development=True)
            case [_, _, *_] as words:
                yield "", " ".join(words)


def nuget_lock(path: Path, listing: Listing) -> Versions:
    """Only the project's file says which packages are private to its build."""
    projects = "".join(map(_text, path.parent.glob("*.??proj")))
    pattern = r'<PackageReference\s+Include="([^"]+)"([^>]*/>|.*?</PackageReference>)'
    for name, facts in re.findall(pattern, projects, re.DOTALL):
        is_private = re.search(r'PrivateAssets(="|>)all', facts, re.IGNORECASE)
        listing.ask_for([name], is_development=bool(is_private))
    for packages in _json(path)["dependencies"].values():
        for name, facts in packages.items():
            listing.needs[name].update(facts.get("dependencies", ()))
            yield name, str(facts.get("resolved"))


TOML_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml")
CONDA: dict[str, Reader] = {"environment.y*ml": conda_environment, "pixi.lock": pixi_lock}
PYTHON: dict[str, Reader] = {
    **dict.fromkeys(TOML_LOCKS, python_lock),
    **CONDA,
    "pyproject.toml": pyproject,
    "Pipfile.lock": pipfile_lock,
}
OTHER_LANGUAGES: dict[str, Reader] = {
    "package-lock.json": npm_lock,
    "pnpm-lock.yaml": pnpm_lock,
    "yarn.lock": yarn_lock,
    "bun.lock*": bun_lock,
    "deno.lock": deno_lock,
    "go.mod": go_mod,
    "Cargo.lock": cargo_lock,
    "Gemfile.lock": gemfile_lock,
    "composer.lock": composer_lock,
    "gradle.lockfile": gradle_lock,
    "packages.lock.json": nuget_lock,
}
