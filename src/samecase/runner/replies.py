"""Gives each trial the stored replies that it may use, and keeps its new ones."""

import time

import msgspec

from samecase.model import Trial
from samecase.model.replies import TrialReplies
from samecase.privacy import Secrets
from samecase.store.replies import ReplyStore
from samecase.traffic.reuse import ReuseResult


class ReplySource:
    def __init__(self, store: ReplyStore | None, origin: str, age: float, secrets: Secrets) -> None:
        """With no store it only names the requests. With an `age` of 0 it only keeps new ones."""
        self._store, self._origin, self._age, self._secrets = store, origin, age, secrets
        self.shares = bool(store and age)

    def stop_sharing(self) -> None:
        self.shares = False

    def for_trial(self, case_id: str, number: int, *, beside: Trial | None = None) -> TrialReplies:
        """A trial that is run again gets no old replies but those of the trial `beside` it."""
        if not self._store:
            return TrialReplies(self._origin, self._origin)
        since = time.time() - self._age
        stored = self._store.replies(case_id, number, since) if self.shares else {}
        if beside:
            shared = beside.requests.origins
            stored = {k: r for k, r in stored.items() if r.origin in (self._origin, shared.get(k))}
        return TrialReplies(self._store.salt, self._origin, stored, keeps_new=True)

    def keep(self, case_id: str, number: int, reuse_results: ReuseResult) -> None:
        """A reply with a secret in it would have to be masked, and that would hide the leak."""
        harmless = [
            reply
            for reply, said in reuse_results.new
            if not self._secrets.found_in(b"".join([*reply.chunks, msgspec.json.encode(said)]))
        ]
        if self._store and harmless:
            self._store.add(case_id, number, harmless)
