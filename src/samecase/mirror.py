"""Keeps Langfuse up to date with a suite and its runs."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from samecase.content import digest_bytes
from samecase.errors import UsageError, count, describe, some
from samecase.gate import Decision
from samecase.git import head_commit
from samecase.langfuse import ServerError, connect, connected
from samecase.langfuse.results import PushedRun, Synced, SyncedPrompt
from samecase.model import Manifest, Prompt, Run, Variant
from samecase.suite.variants import is_from_file
from samecase.workspace import Workspace

if TYPE_CHECKING:
    from samecase.langfuse.datasets import ServerDataset
    from samecase.langfuse.outbox import Delivery
    from samecase.langfuse.server import Server
_log = logging.getLogger("samecase")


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


class BestEffortSync:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._mirror: Mirror | None = None
        self._seconds = workspace.suite.langfuse.wait
        self._is_synced = False
        self.problem = ""

    def before(self, runs: Sequence[Manifest]) -> None:
        """Syncs, and gives the runs the server's versions of their prompts."""
        variants = self.synced([run.variant for run in runs])
        for run, variant in zip(runs, variants, strict=True):
            run.variant = variant

    def synced(self, variants: Sequence[Variant]) -> Sequence[Variant]:
        with self._attempt(self._seconds / 2) as mirror:
            if mirror:
                commit = head_commit(self._workspace.suite.folder)
                variants = [_with_server_versions(mirror, v, commit) for v in variants]
                self._sync(mirror)
        return variants

    def after(self, runs: Sequence[Run]) -> str | None:
        """Sends the runs, and returns the link to them."""
        unsent, link = [run for run in runs if not run.is_file], None
        ids, left = [run.id for run in unsent], {run.id: run.planned for run in unsent}
        with self._attempt(self._seconds) as mirror:
            while mirror and unsent:
                delivery = mirror.delivery(unsent[0])
                try:
                    delivery.send()
                finally:
                    left[unsent[0].id] = delivery.unsent
                if delivery.refusals:
                    raise ServerError(delivery.refusals[0])
                unsent.pop(0)
            if mirror:
                link = mirror.server.link(*ids) if ids else None
                self._sync(mirror)
        if self.problem:
            what = [_what_is_left(run.id, left[run.id]) for run in unsent]
            what += [] if self._is_synced else ["the dataset"]
            self._warn(
                f"{self.problem}\nStill to send: {', '.join(what)}. It is all kept here, "
                "and `samecase langfuse push` sends it."
            )
        return link

    def _sync(self, mirror: Mirror) -> None:
        if not self._is_synced:
            synced, self._is_synced = mirror.sync([]), True
            if left := synced.conflicts | synced.refused:
                self._warn(
                    f"The dataset {synced.dataset!r} differs in {count(len(left), 'case')}: "
                    f"{some(list(left))}. `samecase langfuse sync` says why."
                )

    @contextmanager
    def _attempt(self, seconds: float) -> Iterator[Mirror | None]:
        workspace, self.problem = self._workspace, ""
        if not self._mirror and workspace.suite.uses_langfuse:
            try:
                server = workspace.enter_context(closing(connect()))
                self._mirror = Mirror(workspace, server)
            except UsageError as error:
                self.problem = str(error)
        start = time.monotonic()
        if self._mirror:
            self._mirror.server.transport.allow(seconds)
        try:
            yield self._mirror
        except Exception as error:  # Not even a reply that makes no sense may cost the verdict.
            self.problem = str(error) if isinstance(error, ServerError) else describe(error)
        self._seconds -= time.monotonic() - start

    def _warn(self, message: str) -> None:
        _log.warning("Langfuse: %s", self._workspace.store.secrets.scrub(message))


def _what_is_left(run: str, trials: int) -> str:
    return f"run {run} ({count(trials, 'trial') if trials else 'perhaps its last part'})"


def _with_server_versions(mirror: Mirror, variant: Variant, commit: str | None) -> Variant:
    prompts = {
        param: replace(variant.prompts[param], origin=synced.name, version=synced.version)
        for param, synced in mirror.sync_prompts(variant, commit).items()
    }
    return replace(variant, prompts=prompts)
