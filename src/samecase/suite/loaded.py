import os
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.agents.conversation import HarnessSpec
from samecase.agents.conversation.user import INSTRUCTIONS, require_playable
from samecase.content import as_text, digest
from samecase.datasets import read_cases, read_text
from samecase.datasets.attachments import FilesIn
from samecase.datasets.cases import HashOf, cases_in
from samecase.errors import UsageError, suggest
from samecase.evaluators import (
    Custom,
    ModelTable,
    RunEvaluator,
    RunEvaluatorTable,
)
from samecase.gate import validate_rules, with_default_rules
from samecase.git import Repository
from samecase.langfuse import Keys, LangfuseTable
from samecase.ledger import FOLDER, Ledger, case_terms
from samecase.ledger.contract import DATA
from samecase.model import Case, Contract, Dataset, Hashes, Manifest, Metric, Prompt, Rule, Terms
from samecase.model.files import ABSENT
from samecase.model.runs import of_the_run
from samecase.privacy import Secrets
from samecase.project import Project, content_hash
from samecase.project.modules import module_of
from samecase.replay import Recording
from samecase.store.files import FILES
from samecase.suite.config import SuiteFile, read_suite_file, suite_path
from samecase.suite.contract import written_contract
from samecase.suite.evaluators import Evaluators
from samecase.suite.patterns import Patterns
from samecase.suite.tracked import tracked
from samecase.suite.variants import combinations, is_from_file, is_on_server, read_variant

if TYPE_CHECKING:
    from samecase.project.sharing import Sharing

_MOST_MIXED_LINE_ENDS = 256


class LoadedSuite:
    """A suite's files as they are now. The user's code is imported only when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = suite_path(path)
        self.file = read_suite_file(self.path)
        self.folder = self.path.parent
        self.project = Project.around(self.folder.resolve())
        self.ledger = Ledger(self.folder)
        self._tracked: dict[str | None, Hashes | None] = {}
        params = {param for own in (self.file.params, *self.variants.values()) for param in own}
        if unknown := sorted(self.langfuse.prompts.keys() - params):
            hint = suggest(unknown[0], sorted(params))
            raise UsageError(
                f"{self.path}: langfuse.prompts: there is no param {unknown[0]!r}. {hint}"
            )

    @property
    def cases_path(self) -> Path:
        return self.folder / self.file.dataset

    @cached_property
    def dataset(self) -> Dataset:
        if not (path := self.cases_path).is_file():
            raise UsageError(f"{self.path}: dataset: there is no file {path}. Correct the path.")
        return read_cases(path, self._hash_of)

    def assume_cases(self, data: bytes) -> None:
        """Goes by these cases, before they are written to their file."""
        self.forget_cases()
        self.dataset = cases_in(data, self.cases_path, self._hash_of)

    @property
    def _hash_of(self) -> HashOf | None:
        return FilesIn(self.folder).hash_of if self.file.files else None

    def forget_cases(self) -> None:
        """After their file was edited."""
        for derived in ("dataset", "contract"):
            vars(self).pop(derived, None)

    @property
    def harness(self) -> HarnessSpec:
        files = str(self.folder.resolve() / ".samecase" / FILES)
        return HarnessSpec(user=self.file.user, final_state=self.file.final_state, files=files)

    @cached_property
    def harness_files(self) -> dict[str, str]:
        """Its modules. Those of the agent are in the fingerprint, unless the user is in one."""
        files = self.project.files(*self.harness.functions)
        agents = self.project.files(*self.task_functions) if files else {}
        use = self.file.user and self.file.user.use
        found = self.project.imports(use).get(module_of(use)) if use else None
        users = found and found[0]
        return {name: hash for name, hash in files.items() if name not in agents or name == users}

    @property
    def harness_version(self) -> str | None:
        user, final_state = self.file.user, self.file.final_state
        if not (user or final_state):
            return None
        settings = user and user.model_dump(exclude_defaults=True, exclude=user.unversioned)
        instructions = INSTRUCTIONS if user and user.model else None
        return digest([settings, instructions, final_state, self.harness_files])

    def has_the_world_of(self, run: Manifest) -> bool:
        """Whether an agent would meet the same recording and harness today."""
        return (run.recording, run.harness) == (self.recording_version, self.harness_version)

    @cached_property
    def recording(self) -> Recording:
        table = self.file.replay
        return Recording.read(self.folder / table.file) if table else Recording()

    @property
    def recording_version(self) -> str | None:
        return self.recording.version if self.file.replay else None

    @cached_property
    def contract(self) -> Contract:
        contract, recorded = written_contract(self.file, self.dataset), self.ledger.contract()
        for case in filter(lambda case: case.files, self.dataset):
            contract[f"case:{case.id}"] = self.terms_of(case, recorded)
        for name in self.file.evaluators:
            if files := self.evaluator_files(name):
                hashes = {path: hash[:12] for path, hash in files.items()}
                contract[f"evaluator_code:{name}"] = hashes
        if files := self.harness_files:
            contract["evaluator_code:[user] and final_state"] = {
                path: hash[:12] for path, hash in files.items()
            }
        contract |= self.data_terms(k.removeprefix(DATA) for k in recorded if k.startswith(DATA))
        if self.file.replay:
            contract[f"recording:{self.file.replay.file}"] = {
                "version": self.recording.version[:12]
            }
        return contract

    def terms_of(self, case: Case, known: Contract) -> Terms:
        """With the question that is `known`, if only the line ends of the case's files differ."""
        terms = case_terms(case)
        question = known.get(f"case:{case.id}", terms)["question"]
        if not case.files or question == terms["question"]:
            return terms
        forms = list(map(FilesIn(self.folder).hashes_with_any_line_end, case.files))
        all_converted = [hashes[-1] for hashes in forms]
        for hashes in (all_converted, *islice(product(*forms), _MOST_MIXED_LINE_ENDS)):
            other = replace(case, files=dict(zip(case.files, hashes, strict=True)))
            if other.question.startswith(question):
                return case_terms(other)
        return terms

    def data_terms(self, names: Iterable[str]) -> Contract:
        """The terms of files that an evaluator reads, such as a list of banned words."""
        hashes = {name: content_hash(self.folder / name) for name in names}
        return {DATA + name: {"hash": hash} for name, hash in hashes.items() if hash != ABSENT}

    def tracked(self, commit: str | None = None) -> Hashes | None:
        """The project's other files, in that commit or else in the work tree."""
        if commit not in self._tracked:
            self._tracked[commit] = tracked(self.folder, commit, self._versioned)
        return self._tracked[commit]

    @cached_property
    def _versioned(self) -> set[str]:
        file = self.file
        params = (value for own in (file.params, *self.variants.values()) for value in own.values())
        names = [self.path.name, file.dataset, *([file.replay.file] if file.replay else [])]
        names += [str(value["file"]) for value in params if is_from_file(value)]
        names += [name for evaluator in file.evaluators for name in self.evaluator_files(evaluator)]
        names += self.project.files(*self.task_functions, *self.evaluator_functions)
        names += [*self.harness_files, *(self.dataset.files if file.files else ())]
        paths = filter(None, map(self.project.find, names))
        return {Path(os.path.relpath(path, self.project.roots[0])).as_posix() for path in paths}

    @property
    def task_functions(self) -> list[str]:
        return [name for name in (self.file.task, self.file.setup) if isinstance(name, str)]

    @property
    def evaluator_functions(self) -> list[str]:
        tables = (*self.file.evaluators.values(), *self.file.run_evaluators.values())
        return [table.use for table in tables if isinstance(table, Custom | RunEvaluatorTable)]

    @cached_property
    def sharing_evaluators(self) -> dict[str, str]:
        """The function of each evaluator and run evaluator that shares a module with the task."""
        file, task = self.file, self.task_functions
        uses = {name: t.use for name, t in file.evaluators.items() if isinstance(t, Custom)}
        uses |= {of_the_run(name): table.use for name, table in file.run_evaluators.items()}
        return {
            name: use for name, use in uses.items() if task and self.project.share_state(use, task)
        }

    @cached_property
    def sharing(self) -> "Sharing":
        from samecase.project.sharing import Sharing  # Few suites need it.

        _ = self.evaluators.loaded, self.run_evaluators
        return Sharing(self.project, self.task_functions, list(self.sharing_evaluators.values()))

    @cached_property
    def state_readers(self) -> Hashes:
        """The version of each that can reach the task's state, and so cannot score later."""
        return {
            name: self.sharing.version(use)
            for name, use in self.sharing_evaluators.items()
            if name not in self.evaluators.comparers and self.sharing.can_reach_state(use)
        }

    def evaluator_files(self, name: str) -> dict[str, str]:
        """The hash of each file that an evaluator depends on."""
        table = self.file.evaluators[name]
        if isinstance(table, ModelTable) and table.rubric_file:
            return {table.rubric_file: digest(table.rubric_text(self.folder))}
        return self.project.files(table.use) if isinstance(table, Custom) else {}

    @property
    def variant_names(self) -> list[str]:
        return list(self.file.variants) or ["candidate"]

    @cached_property
    def matrix(self) -> dict[str, dict[str, Any]]:
        return combinations(self.file.matrix)

    @cached_property
    def variants(self) -> dict[str, dict[str, Any]]:
        """The own params of each that can be named. Those of the matrix start from `baseline`."""
        written = self.file.variants or {"candidate": {}}
        return {n: written.get("baseline", {}) | own for n, own in self.matrix.items()} | written

    def spec(self, name: str, secrets: Secrets) -> AgentSpec:
        if name not in self.variants:
            raise UsageError(f"{self.path} has no variant {name!r}. {suggest(name, self.variants)}")
        params, place, built = self.variants[name], str(self.path), self._built_among
        spec = read_variant(name, params, self.file, self.project, secrets, place, built)
        prompts = (each.path for each in spec.variant.prompts.values() if not each.origin)
        self.require_related([*spec.paths().values(), *prompts], "the agent uses")
        return spec

    @cached_property
    def shared(self) -> Patterns:
        return Patterns(self.file.shared, self.folder)

    @cached_property
    def unrelated(self) -> Patterns:
        return Patterns(self.file.unrelated, self.folder)

    def require_related(self, paths: Iterable[str | Path], who_uses: str) -> None:
        for path in paths if self.file.unrelated else ():
            if entry := self.unrelated.entry_for(path):
                root = self.project.roots[0]
                raise UsageError(
                    f'{self.path}: unrelated: "{entry}" covers '
                    f"{Path(os.path.relpath(root / path, root)).as_posix()}, which {who_uses}. A "
                    "change of it would pass untested. Remove that entry, or make it narrower."
                )

    def ignored(self, names: Iterable[str]) -> list[str]:
        """Those that the work tree has, and that git ignores."""
        paths = {name: Path(os.path.normpath(self.project.roots[0] / name)) for name in names}
        return sorted(
            name
            for name, path in paths.items()
            if not self._ignored.isdisjoint([path, *path.parents]) and os.path.lexists(path)
        )

    @cached_property
    def _ignored(self) -> set[Path]:
        with suppress(UsageError):  # It is in no repository.
            repository = Repository(self.folder)
            return {repository.top / name for name in repository.ignored()}
        return set()

    def _built_among(self, paths: Iterable[Path]) -> set[Path]:
        ignored = self.ignored(str(path) for path in paths if path not in self.shared)
        return set(map(Path, ignored))

    def prompt_texts(self) -> dict[str, str]:
        """Each text among the params of any variant, by its file or else its name."""
        texts = {}
        for name in filter(lambda name: not self.needs_server(name), self.variant_names):
            variant = self.spec(name, Secrets()).variant
            for param, value in variant.params.items():
                prompt = variant.prompts.get(param)
                texts[prompt.path if prompt else f"{name}'s {param}"] = as_text(value)
        return texts

    def files(self, secrets: Secrets) -> list[Path]:
        """All that the suite reads, and all that running it again needs."""
        file = self.file
        names = [self.path.name, file.dataset, *([file.replay.file] if file.replay else [])]
        names += [f"{FOLDER}/{entry}" for entry in self.ledger.entries]
        functions = [file.task, *(table.use for table in file.run_evaluators.values())]
        names += self.project.files(*(name for name in functions if isinstance(name, str)))
        names += [*self.harness_files, *(self.dataset.files if file.files else ())]
        for evaluator in file.evaluators:
            names += self.evaluator_files(evaluator)
        for name in filter(lambda name: not self.needs_server(name), self.variants):
            variant = self.spec(name, secrets).variant
            names += [*variant.files, *(prompt.path for prompt in variant.prompts.values())]
        return sorted(set(filter(None, map(self.project.find, names))))

    @property
    def langfuse(self) -> LangfuseTable:
        return self.file.langfuse or LangfuseTable()

    @property
    def uses_langfuse(self) -> bool:
        return self.file.langfuse is not None and Keys.are_mentioned()

    def require_langfuse(self) -> None:
        if self.file.langfuse is None:
            raise UsageError(f"{self.path}: add a table [langfuse] to allow this. It may be empty.")

    def prompt_name(self, param: str) -> str:
        return self.langfuse.prompts.get(param) or f"{self.file.name}/{param}"

    def holds_prompt(self, prompt: Prompt) -> bool:
        """Whether the prompt's file has that text now."""
        path = self.folder / prompt.path
        return path.is_file() and digest(read_text(path)) == prompt.hash

    def needs_server(self, variant: str) -> bool:
        params = self.file.params | self.variants.get(variant, {})
        return any(map(is_on_server, params.values()))

    @cached_property
    def evaluators(self) -> Evaluators:
        return Evaluators(self.path, self.file, self.project, lambda: self.dataset)

    @cached_property
    def run_evaluators(self) -> list[RunEvaluator]:
        return [
            RunEvaluator(name, t, self.project.load(t.use, f"{self.path}: run_evaluators.{name}"))
            for name, t in self.file.run_evaluators.items()
        ]

    @property
    def metrics(self) -> dict[str, Metric]:
        """Those that a run has by itself."""
        return self.evaluators.metrics

    def validate(self) -> dict[str, Rule]:
        """Finds every mistake that can be found before a call, and gives the rules."""
        _ = self.run_evaluators
        if self.file.unrelated:
            ledger = [FOLDER, *(f"{FOLDER}/{entry}" for entry in self.ledger.entries)]
            self.require_related(sorted(self._versioned), "the suite uses")
            self.require_related(ledger, "is the ledger")
            data = (key.removeprefix(DATA) for key in self.contract if key.startswith(DATA))
            self.require_related(data, "an evaluator reads")
        if not isinstance(task := self.file.task, str):
            task.require_fit(self.dataset, str(self.path))
        require_playable(self.dataset, self.file.user, str(self.path))
        return self.rules(self.metrics | self.evaluators.comparers, self.dataset)

    def rules(
        self, metrics: dict[str, Metric], dataset: Dataset, *, keeps_defaults: bool = True
    ) -> dict[str, Rule]:
        """The suite's rules and the default ones, found fit for these metrics and cases."""
        own = self.file.rules
        validate_rules(own, metrics, dataset, str(self.path))
        if not keeps_defaults and own and self.file.evaluators:
            metrics = {name: metric for name, metric in metrics.items() if metric.compares}
        return with_default_rules(own, metrics, dataset)

    def with_contract(
        self, file: SuiteFile, dataset: Dataset, evaluators: Evaluators
    ) -> "LoadedSuite":
        """The same agent and project, under other cases, evaluators and rules."""
        _ = self._versioned  # What counts as a file of the agent must not change.
        other = copy(self)
        for derived in ("contract", "sharing_evaluators", "sharing", "state_readers"):
            vars(other).pop(derived, None)
        other.file, other.dataset, other.evaluators = file, dataset, evaluators
        other.run_evaluators = []
        return other
