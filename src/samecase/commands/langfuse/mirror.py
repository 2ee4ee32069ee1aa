"""Keeps Langfuse up to date with a suite and its runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from samecase.commands.workspace import Workspace
from samecase.content import digest_bytes
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.git import head_commit
from samecase.langfuse import ServerError, connected
from samecase.langfuse.results import PushedRun, Synced, SyncedPrompt
from samecase.model import Manifest, Prompt, Run, Variant
from samecase.suite.variants import is_from_file

if TYPE_CHECKING:
    from samecase.langfuse.datasets import ServerDataset
    from samecase.langfuse.outbox import Delivery
    from samecase.langfuse.server import Server


class Mirror:
    """Every method may raise `ServerError`."""

    def __init__(self, workspace: Workspace, server: "Server") -> None:
        self._workspace, self.server = workspace, server
        self._table = workspace.suite.langfuse
        self._prompts: dict[tuple[str, str], SyncedPrompt] = {}
        suite = workspace.suite
        self._name = self._table.dataset or suite.file.name
        params = (suite.file.params, *suite.variants.values())
        prompts = {param for own in params for param, value in own.items() if is_from_file(value)}
        for name in (self._name, *map(suite.prompt_name, sorted(prompts))):
            if "%" in name or name != name.strip():
                raise UsageError(
                    f"{suite.path}: Langfuse could not find {name!r} again. Under [langfuse], give "
                    "the dataset and the prompts names with no % and no space at an end."
                )

    @cached_property
    def _dataset(self) -> "ServerDataset":
        from samecase.langfuse.datasets import ServerDataset

        _ = self.server.project
        workspace = self._workspace
        return ServerDataset(self.server, workspace.store, self._name, workspace.suite.dataset)

    def sync(self, variants: Iterable[Variant], *, force: bool = False) -> Synced:
        commit = head_commit(self._workspace.suite.folder)
        prompts = [p for v in variants for p in self.sync_prompts(v, commit).values()]
        try:
            synced = self._dataset.sync(self._workspace.suite.dataset, force=force)
        except ServerError:
            self.__dict__.pop("_dataset", None)  # What it knew of the items no longer holds.
            raise
        synced.prompts = list({(p.name, p.version): p for p in prompts}.values())
        return synced

    def sync_prompts(self, variant: Variant, commit: str | None) -> dict[str, SyncedPrompt]:
        from samecase.langfuse.prompts import sync_prompt

        _ = self.server.project
        suite, synced = self._workspace.suite, {}
        for param, prompt in variant.prompts.items():
            name, text = prompt.origin or suite.prompt_name(param), variant.params[param]
            if (name, prompt.hash) not in self._prompts:
                version, is_new = prompt.version, False
                # One from a file is looked up by its text, which holds on any server.
                if prompt.path != prompt.origin:
                    is_current = suite.holds_prompt(prompt) and self._is_in_use(param, prompt)
                    version, is_new = sync_prompt(
                        self.server, name, text, commit=commit, is_current=is_current
                    )
                found = SyncedPrompt(param=param, name=name, version=version, is_new=is_new)
                self._prompts[name, prompt.hash] = found
            synced[param] = self._prompts[name, prompt.hash]
        return synced

    def _is_in_use(self, param: str, prompt: Prompt) -> bool:
        """Whether it is the work tree's candidate that has it, and no other variant or commit."""
        suite = self._workspace.suite
        own = suite.variants.get("candidate", suite.variants[suite.variant_names[-1]])
        return bool((suite.file.params | own).get(param) == {"file": prompt.path})

    def delivery(self, run: Run) -> "Delivery":
        from samecase.langfuse.experiment import Experiment
        from samecase.langfuse.outbox import Delivery

        prompts = self.sync_prompts(run.manifest.variant, run.manifest.commit)
        experiment = Experiment(
            run,
            self._workspace.store,
            self._table.experiment or self._workspace.suite.file.name,
            self._dataset.id,
            self._dataset.item_id,
            {param: (prompt.name, prompt.version) for param, prompt in prompts.items()},
            self._verdict(run),
        )
        return Delivery(self.server, experiment, self._table.read_back)

    def push(self, manifest: Manifest, *, again: bool) -> PushedRun | None:
        """`None` if an earlier push read the run back as it is now, unless asked `again`."""
        store = self._workspace.store
        run = store.run(manifest)
        kind = f"langfuse/confirmed/{self.server.url}/{self.server.project.id}"
        content = [manifest, list(run.all_trials()), self._verdict(run)]
        state = digest_bytes(msgspec.json.encode(content, order="deterministic"))
        if not again and store.record(kind, run.id, str) == state:
            return None
        delivery = self.delivery(run)
        if not (missing := delivery.push()) and not delivery.outdated:
            store.save_records(kind, {run.id: state})
        return PushedRun(
            run=run.id,
            link=self.server.link(run.id),
            traces=len(delivery.traces),
            sent=delivery.sent,
            missing=missing,
            outdated=len(delivery.outdated),
            error=store.secrets.scrub(delivery.refusals[0]) if delivery.refusals else None,
        )

    def _verdict(self, run: Run) -> tuple[str, str] | None:
        store = self._workspace.store
        for check in store.checks():
            if check.candidate == run.id and check.verdict:
                return check.verdict.value, store.decision(check, Decision).conditions
        return None


@contextmanager
def connected_mirror(workspace: Workspace) -> Iterator[Mirror]:
    workspace.suite.require_langfuse()
    with connected() as server:
        yield Mirror(workspace, server)
