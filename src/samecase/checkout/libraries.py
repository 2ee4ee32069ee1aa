"""Gives a checkout its libraries, and finds what they keep a verdict from showing."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import Distribution, distributions
from importlib.resources import files
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samecase.agents import AgentSpec, Checkout
from samecase.checkout.declared import Declared
from samecase.checkout.environment import Environment, search_path
from samecase.content import digest
from samecase.errors import UsageError
from samecase.model import Concern
from samecase.project.libraries import installed_versions
from samecase.report import concerns

_INSTALLERS = {"pip", "setuptools", "wheel"}


def with_todays_libraries(
    checkout: Checkout, spec: AgentSpec, then: Declared, now: Declared
) -> Checkout:
    if not (files := then.files_unlike(now)):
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
    if unmet := list(now.unmet(changed, todays)):
        return _untested(checkout, concerns.work_tree_lacks_libraries(unmet), then, now)
    if unmet := list(then.unmet(changed, own)):
        caveat = concerns.commit_lacks_libraries(unmet, checkout.commit)
        return _untested(checkout, caveat, then, now)
    if (files := then.files_unlike(now)) and not checkout.library_changes and not spec.remote:
        checkout.concerns.append(concerns.same_versions(files, checkout.commit))
    return checkout


def _untested(checkout: Checkout, caveat: Concern, then: Declared, now: Declared) -> Checkout:
    files = then.files_unlike(now)
    change = digest([[side.entries.get(file) for side in (then, now)] for file in files])
    review = concerns.libraries_untested(files, change[:12])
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
        linked = Path(checkout.tree).with_name("linked")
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
