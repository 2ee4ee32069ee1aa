"""All that it takes to run a variant, in this process or in another."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from samecase import template
from samecase.agents.base import Agent, LoadedCode
from samecase.agents.conversation import Harness, HarnessSpec
from samecase.agents.function import FunctionAgent
from samecase.agents.remote import RemoteAgent, TaskTable
from samecase.agents.remote.exchange import Launch
from samecase.agents.world import InScratch, World
from samecase.errors import UsageError
from samecase.evaluators import Custom, RunEvaluatorTable
from samecase.model import ChangedLibrary, Concern, Hashes, Prompt, Table, Variant
from samecase.model.files import NOT_COMPARED, differing_files
from samecase.project import Project, file_hash
from samecase.replay import Exchange, Recording, Replay
from samecase.scratch import ScratchPaths
from samecase.tracing import known_tools, prepare


class Checkout(Struct):
    """Another commit's files and libraries. Its agent runs in a copy of them: see `World`."""

    commit: str
    work_tree: str
    """The folder from which none of its modules may come."""
    tree: str
    """Its own counterpart of that folder."""
    cwd: str
    path: list[str]
    """Its `sys.path`."""
    variables: dict[str, str] = {}
    """For a process that runs it."""
    python: str | None = None
    """The interpreter with the commit's own libraries, if the suite installs them."""
    library_changes: dict[str, tuple[str | None, str | None]] = {}
    changed_libraries: list[ChangedLibrary] = []
    concerns: list[Concern] = []
    ignored: list[str] = []
    """See `World.ignored`."""
    unrelated: list[str] = []
    """The entries in that commit's own suite."""


class Build(Struct):
    command: list[str]
    timeout: float


class TodaysEvaluator(Struct):
    """What a commit's process cannot find out in its own code."""

    version: str
    can_reach_state: bool
    names: list[str]
    """Of what it takes from the task's modules."""


class Beside(Struct, kw_only=True):
    """The evaluators that run in the task's process, and what it must report about them."""

    evaluators: dict[str, Custom] = {}
    run_evaluators: dict[str, RunEvaluatorTable] = {}
    retries: int = 0
    sharing: list[str] = []
    """The functions of all evaluators that share a module with the task, wherever they run."""
    shared: Hashes = {}
    """See `Sharing.shared`."""
    todays: dict[str, TodaysEvaluator] | None = None
    """For a commit's task. Its process runs those that can reach state, today or in that commit."""

    @property
    def functions(self) -> list[str]:
        of_trials = [table.use for table in self.evaluators.values()]
        return of_trials + [table.use for table in self.run_evaluators.values()]


class AgentSpec(Struct, kw_only=True):
    variant: Variant
    """As it is stored, without secrets."""
    params: dict[str, Any]
    """As the task gets them."""
    hashed_params: dict[str, Any]
    """As the fingerprint has them."""
    place: str
    """Names the variant in errors."""
    project: Project
    remote: TaskTable | None = None
    replay: Replay | None = None
    gateway: dict[str, str] = {}
    """The suite's table, with its placeholders."""
    harness: HarnessSpec = msgspec.field(default_factory=HarnessSpec)
    beside: Beside = msgspec.field(default_factory=Beside)
    home: Project | None = None
    """For a commit's endpoint or command: today's project, from which the harness comes."""
    checkout: Checkout | None = None
    """`None` for the work tree's agent."""
    build: Build | None = None
    world: World | None = None
    """`None` in the command's own process, and on another machine."""
    scratch: ScratchPaths | None = None
    """If it runs in a temporary folder."""
    environment: dict[str, str] | None = None
    """The variables for a process that runs it. `None` passes on those of this process."""

    @property
    def functions(self) -> list[str]:
        """The task and its setup, as `module:function`."""
        return [] if self.remote else list(filter(None, [self.variant.task, self.variant.setup]))

    def load(self, cleanup: ExitStack | None = None) -> Agent:
        """The agent, in this process. It imports the task. `cleanup` ends a started server."""
        gateway = filled_addresses(self.gateway, f"{self.place}: gateway")
        if self.remote:
            folder, place = self.project.roots[0], f"{self.place}: task"
            harness = Harness(self.harness, self.home or self.project, self.place, has_setup=False)
            launch = Launch(folder, self.environment or os.environ, gateway, cleanup or ExitStack())
            agent = RemoteAgent(self.remote, self.params, launch, place, harness)
            return InScratch(agent, self.scratch) if self.scratch else agent
        prepare()
        task, setup = self.variant.task, self.variant.setup
        with _with_the_gateway(gateway):
            return FunctionAgent(
                (task, self.project.load(task, f"{self.place}: task")),
                (setup, self.project.load(setup, f"{self.place}: setup")) if setup else None,
                self.params,
                Harness(self.harness, self.project, self.place, has_setup=bool(setup)),
                self.replay,
                gateway,
            )

    def in_its_world(self) -> Self:
        """With the files that it has there. Its build may have changed some."""
        if not (self.world and self.world.is_copy):
            return self
        roots = [Path(self.world.moved(str(root))) for root in self.project.roots]
        moved = replace(self, project=Project(roots))
        return replace(moved, variant=moved._variant_on_disk()) if self.build else moved

    def loaded_code(self) -> LoadedCode:
        """Call it in the process that has loaded the task, before any attempt."""
        code, beside = LoadedCode(), self.beside
        names = self.replay.table.tools if self.replay and not self.remote else ()
        if not (names or beside.shared):
            return code
        from samecase.project.sharing import Sharing, replayed_hashes  # Few suites need it.

        if names:
            tools = {name: known_tools.find(name) for name in names}
            code.replayed_code = replayed_hashes(self.project, self.functions, tools)
        if beside.shared:
            sharing = Sharing(self.project, self.functions, beside.sharing)
            sharing.import_modules_of(beside.shared)
            world = self.world
            folders = (world.tree, world.work_tree) if world and world.is_copy else ()
            code.shared_code = sharing.hashes(beside.shared, folders)
            if beside.todays is None:
                # Two imports of the same code differ in it, as in a time or a temporary folder.
                varying = differing_files(beside.shared, code.shared_code)
                code.shared_code |= dict.fromkeys(varying, NOT_COMPARED)
        return code

    def with_prompt(self, param: str, text: Any, prompt: Prompt) -> Self:
        own = self.variant
        variant = replace(
            own, params=own.params | {param: text}, prompts=own.prompts | {param: prompt}
        )
        return self.with_params_of(variant)

    def with_params_of(self, stored: Variant) -> Self:
        """Today's code with stored params. One that equals today's gets its secrets back."""
        shown = self.variant.params
        todays = [
            name
            for name, value in stored.params.items()
            if name in shown and value in (shown[name], self.hashed_params[name])
        ]
        params = stored.params | {name: self.params[name] for name in todays}
        hashed = stored.params | {name: self.hashed_params[name] for name in todays}
        variant = replace(
            self.variant, name=stored.name, params=stored.params, prompts=stored.prompts
        )
        return replace(
            self, variant=variant.fingerprinted(hashed), params=params, hashed_params=hashed
        )

    def paths(self) -> dict[str, Path]:
        """Where each of its files is. A source is under the first root, and a module under any."""
        found = {name: self.project.find(name) for name in self.variant.files}
        return {name: path for name, path in found.items() if path}

    def fingerprint_on_disk(self) -> str:
        return self._variant_on_disk().fingerprint

    def _variant_on_disk(self) -> Variant:
        files = {name: file_hash(path) for name, path in self.paths().items()}
        return replace(self.variant, files=files).fingerprinted(self.hashed_params)


def filled_addresses(gateway: Mapping[str, str], place: str) -> dict[str, str]:
    names = (path.removeprefix("env.") for path in template.paths(dict(gateway)))
    variables = {name: os.environ.get(name, "").strip() for name in names}
    if unset := [name for name, value in variables.items() if not value]:
        raise UsageError(f"{place}: the environment variable {unset[0]} is not set. Set it.")
    addresses = {name: template.fill_text(a, {"env": variables}) for name, a in gateway.items()}
    for name, address in addresses.items():
        if not re.match(r"https?://[^/?#\s]+", address):
            raise UsageError(
                f"{place}.{name}: give an address that starts with http:// or https://."
            )
    return addresses


@contextmanager
def _with_the_gateway(addresses: Mapping[str, str]) -> Iterator[None]:
    """For the programs that an import starts."""
    if not addresses:
        yield
        return
    from samecase.agents import programs  # Its server is slow to import.

    programs.give_programs_the_gateway()
    token = programs.addresses.set(addresses)
    try:
        yield
    finally:
        programs.addresses.reset(token)


def to_wire(value: Any) -> Any:
    """msgspec's `enc_hook` for the parts of a spec that it does not know."""
    match value:
        case Table():
            return value.model_dump(exclude_unset=True)
        case Project():
            return [os.path.realpath(root) for root in value.roots]
        case Recording():
            return value.exchanges
    raise NotImplementedError(type(value))


def from_wire(kind: type, value: Any) -> Any:
    if kind is Project:
        return Project([Path(root) for root in value])
    if kind is Recording:
        return Recording(msgspec.convert(value, list[Exchange]))
    return kind(**value)
