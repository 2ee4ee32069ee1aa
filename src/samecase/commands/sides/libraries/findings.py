"""Gives a checkout its libraries, and finds what they keep a verdict from showing."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec, Checkout
from samecase.commands.sides.libraries.declared import Declared
from samecase.commands.sides.libraries.environment import Environment, search_path
from samecase.commands.sides.libraries.lending import lend_samecase
from samecase.content import digest
from samecase.errors import UsageError, some
from samecase.model import Doubt
from samecase.project.libraries import installed_versions

_INSTALLERS = {"pip", "setuptools", "wheel"}


def with_todays_libraries(
    checkout: Checkout, spec: AgentSpec, then: Declared, now: Declared
) -> Checkout:
    if not (files := then.files_unlike(now)):
        return checkout
    names = then.libraries_unlike(now)
    if spec.remote and spec.remote.url:
        problem = "samecase cannot see which ones a server runs"
        remedy = "Compare with an approved run: `samecase check approved candidate`"
    else:
        problem = "both sides ran with today's"
        remedy = "To give that commit its own, add an [install] table to the suite"
    caveat = (
        f"The libraries in {some(files)} have changed since commit {checkout.commit[:8]}"
        f"{f' ({some(names)})' if names else ''}, but {problem}. {remedy}."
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
        remedy = "Install today's libraries, and check again"
        return _untested(checkout, f"The work tree ran with {some(unmet)}. {remedy}.", then, now)
    if unmet := list(then.unmet(changed, own)):
        caveat = f"Commit {checkout.commit[:8]} ran with {some(unmet)}. Check install.command."
        return _untested(checkout, caveat, then, now)
    if (files := then.files_unlike(now)) and not checkout.library_changes and not spec.remote:
        checkout.caveats.append(
            f"The libraries in {some(files)} have changed since commit {checkout.commit[:8]}, but "
            "each has the same version number on both sides. Make sure that today's are installed."
        )
    return checkout


def _untested(checkout: Checkout, caveat: str, then: Declared, now: Declared) -> Checkout:
    files = then.files_unlike(now)
    change = digest([[side.entries.get(file) for side in (then, now)] for file in files])
    # The kind names the change, so that approving one upgrade does not approve the next.
    doubt = Doubt(
        f"libraries {change[:12]}", f"the change of libraries in {some(files)} was not tested"
    )
    return replace(checkout, caveats=[caveat, *checkout.caveats], doubts=[doubt])


def _todays_path(spec: AgentSpec) -> list[str]:
    """A command finds its Python on the PATH, which may not be the one that runs samecase."""
    python = spec.remote and shutil.which("python3")
    return search_path(python, os.environ) if python else sys.path


def _inside(checkout: Checkout, spec: AgentSpec, environment: Environment) -> Checkout:
    """The checkout, with a process that sees the commit's code and that environment alone."""
    assert spec.scratch
    variables = environment.activate(checkout.variables)
    code = [entry for entry in checkout.path if Path(entry).is_relative_to(spec.scratch)]
    libraries = search_path(environment.python, variables)
    if spec.remote:
        variables["PYTHONPATH"] = os.pathsep.join(code)
    else:
        lent = Path(spec.scratch, "lent")
        lend_samecase(lent, installed_versions(libraries))
        variables["PYTHONPATH"] = str(lent)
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
