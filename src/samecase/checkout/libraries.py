"""Gives a checkout its libraries, and finds what they keep a verdict from showing."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import Distribution, distributions
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samecase.agents import AgentSpec, Checkout
from samecase.checkout import locks
from samecase.checkout.declared import Declared, is_python
from samecase.checkout.environment import Environment, search_path
from samecase.errors import UsageError
from samecase.model import ChangedLibrary, Concern
from samecase.model.files import is_among
from samecase.project.libraries import installed_versions
from samecase.report import concerns

_INSTALLERS = {"pip", "setuptools", "wheel"}


class Imports(NamedTuple):
    """What the import statements in both sides' code name, apart from the project's modules."""

    names: Collection[str] = ()
    are_all: bool = True
    """False if that code imports in other ways too."""


def changed_libraries(
    then: Declared, now: Declared, imports: Imports, own_path: list[str]
) -> list[ChangedLibrary]:
    """`own_path` has the commit's own libraries, if the suite installs them."""
    if not (changes := now.changes_since(then)):
        return []
    installed = _Installed([*sys.path, *own_path], imports)
    for side in (then, now):
        for name in side.python_libraries & installed.names:
            side.python.needs[name] |= installed.needs(name)
    found = []
    for file, names in changes.items():
        needed = then.may_need(file) | now.may_need(file)
        for name in sorted(names):
            library = ChangedLibrary(name, is_python(file), is_development=name not in needed)
            # What conda installs may be no Python at all.
            is_native = name not in installed.names and any(map(Path(file).match, locks.CONDA))
            if name and library.is_python and not is_native:
                library = replace(library, modules=installed.signs_of_use(name, name in needed))
            found.append(library)
    return list(dict.fromkeys(found))


class _Installed:
    def __init__(self, path: list[str], imports: Imports) -> None:
        self._imports = imports
        self._libraries: dict[str, list[Distribution]] = defaultdict(list)
        for each in distributions(path=list(dict.fromkeys(path))):
            self._libraries[canonicalize_name(each.name or "")].append(each)
        self.names = set(self._libraries)

    def needs(self, name: str, *, with_extras: bool = False) -> set[str]:
        asked = (entry for each in self._libraries[name] for entry in each.requires or ())
        return {*locks.python_names(e for e in asked if with_extras or "extra ==" not in e)}

    def signs_of_use(self, name: str, is_needed: bool) -> tuple[str, ...] | None:
        """The modules that a task imports, or tries to, if it uses the library."""
        if name not in self.names:
            # Its modules may have any name, so one that the code cannot find may be one of them.
            named = {each.partition(".")[0] for each in self._imports.names if is_needed}
            lacking = (each for each in named - {"", *sys.modules} if not find_spec(each))
            return (name.replace("-", "_"), name.replace("-", "."), *sorted(lacking))
        ours = {canonicalize_name(each.name) for each in _needed(())}
        if name not in ours or not self._imports.are_all:
            return tuple(sorted(self._modules(name))) or None
        # samecase loads it in every task's process, so only what else needs it can tell.
        users = {name}
        needs = {each: self.needs(each, with_extras=True) for each in self.names - {"samecase"}}
        while more := {each for each in needs.keys() - users if needs[each] & users}:
            users |= more
        if any(
            is_among(m, self._imports.names) for each in users & ours for m in self._modules(each)
        ):
            return tuple(sorted(self._modules(name)))
        return tuple(sorted({module for each in users - ours for module in self._modules(each)}))

    def _modules(self, name: str) -> set[str]:
        parts = (part for each in self._libraries[name] for part in _parts(each))
        code = (part for part in parts if part.suffix in ("", ".py", ".so", ".pyd"))
        names = {".".join([*p.parent.parts, p.name.partition(".")[0]]) for p in code}
        modules = {each for each in names if all(map(str.isidentifier, each.split(".")))}
        listed = (each.read_text("top_level.txt") or "" for each in self._libraries[name])
        return modules or set(" ".join(listed).split())


def with_todays_libraries(
    checkout: Checkout, spec: AgentSpec, then: Declared, now: Declared
) -> Checkout:
    if not (files := list(now.changes_since(then))):
        return checkout
    caveat = concerns.todays_libraries(
        files,
        then.libraries_unlike(now),
        checkout.commit,
        is_endpoint=spec.variant.kind == "endpoint",
    )
    return _untested(checkout, caveat, then, now)


def with_own_libraries(
    checkout: Checkout, spec: AgentSpec, environment: Environment, then: Declared, now: Declared
) -> Checkout:
    todays = installed_versions(_todays_path(spec))
    checkout = _inside(checkout, spec, environment)
    own = installed_versions(checkout.path)
    changed = then.libraries_unlike(now)
    checkout.library_changes = {
        name: (own.get(name), todays.get(name))
        for name in sorted({*own} & {*todays} - _INSTALLERS | {*changed})
        if own.get(name) != todays.get(name)
    }
    unmet_now, unmet_then = now.unmet(changed, todays), then.unmet(changed, own)
    if unmet_now or unmet_then:
        caveat = concerns.commit_lacks_libraries([*unmet_then.values()], checkout.commit)
        if unmet_now:
            caveat = concerns.work_tree_lacks_libraries([*unmet_now.values()])
        checkout.changed_libraries = [
            replace(each, is_tested=each.name not in unmet_now | unmet_then)
            for each in checkout.changed_libraries
        ]
        return _untested(checkout, caveat, then, now)
    files = [file for file in now.changes_since(then) if is_python(file)]
    if files and not checkout.library_changes and not spec.remote:
        checkout.concerns.append(concerns.same_versions(files, checkout.commit))
    return checkout


def _untested(checkout: Checkout, caveat: Concern, then: Declared, now: Declared) -> Checkout:
    review = concerns.libraries_untested(list(now.changes_since(then)), then.hash_of_change(now))
    return replace(checkout, concerns=[caveat, review, *checkout.concerns])


def _todays_path(spec: AgentSpec) -> list[str]:
    """A command finds its Python on the PATH, which may not be the one that runs samecase."""
    python = spec.remote and shutil.which("python3")
    return search_path(python, os.environ) if python else sys.path


def _inside(checkout: Checkout, spec: AgentSpec, environment: Environment) -> Checkout:
    """The checkout, with a process that sees the commit's code and that environment alone."""
    variables = environment.activate(checkout.variables)
    code = [entry for entry in checkout.path if Path(entry).is_relative_to(checkout.tree)]
    libraries = search_path(environment.python, variables)
    if spec.remote:
        variables["PYTHONPATH"] = os.pathsep.join(code)
    else:
        linked = Path(checkout.tree).with_name(".samecase-libraries")
        _link_samecase(linked, installed_versions(libraries))
        variables["PYTHONPATH"] = str(linked)
        libraries = _workers_path(environment, variables)
    path = [*code, *libraries]
    return replace(checkout, python=environment.python, path=path, variables=variables)


def _workers_path(environment: Environment, variables: Mapping[str, str]) -> list[str]:
    try:
        return search_path(
            environment.python, variables, importing="samecase.agents.process.worker"
        )
    except UsageError as error:
        raise UsageError(
            f"samecase does not work with that commit's libraries ({error}). Run the agent as a "
            "command, or compare with an approved run: `samecase check approved candidate`."
        ) from None


def _link_samecase(folder: Path, present: Collection[str]) -> None:
    """Fills the folder with links to what a side's process needs of samecase, and nothing else.

    The libraries that are `present` stay the commit's, also if samecase uses them too.
    """
    links = {Path("samecase"): Path(str(files("samecase")))}
    for library in _needed({*present} - {"samecase"}):
        home = Path(str(library.locate_file("")))
        links = {part: home / part for part in _parts(library)} | links
    for name, source in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(source.resolve())


def _needed(present: Collection[str]) -> Iterator[Distribution]:
    names = ["samecase"]
    for name in names:
        if library := next(iter(distributions(name=name)), None):
            if name not in present:
                yield library
            for each in map(Requirement, library.requires or ()):
                is_required = not each.marker or each.marker.evaluate({"extra": ""})
                if is_required and canonicalize_name(each.name) not in names:
                    names.append(canonicalize_name(each.name))


def _parts(library: Distribution) -> set[Path]:
    """Its packages and other files. A folder such as `google` also holds other libraries."""
    paths = [Path(file) for file in library.files or () if file.parts[0] != ".."]
    packages = {file.parent for file in paths if file.name == "__init__.py"} - {Path()}
    outermost = {package for package in packages if packages.isdisjoint(package.parents)}
    return outermost | {file for file in paths if outermost.isdisjoint(file.parents)}
