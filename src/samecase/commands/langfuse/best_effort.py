"""The sync during `run` and `check`, where no fault of it may matter or take long."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from msgspec.structs import replace

from samecase.commands.langfuse.mirror import Mirror
from samecase.commands.workspace import Workspace
from samecase.errors import UsageError, count, describe, some
from samecase.git import head_commit
from samecase.langfuse import ServerError, connect
from samecase.model import Run, Variant

_log = logging.getLogger("samecase")


class BestEffortSync:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._mirror: Mirror | None = None
        self._seconds = workspace.suite.langfuse.wait
        self._is_synced = False
        self.problem = ""

    def before(self, variants: Sequence[Variant]) -> Sequence[Variant]:
        """Syncs, and returns the variants with the server's versions of their prompts."""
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
