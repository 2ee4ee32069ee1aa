"""Lends each trial the stored replies that it may use, and takes its new ones in."""

import time

import msgspec

from samecase.model import Trial
from samecase.model.replies import Stock
from samecase.privacy import Secrets
from samecase.reuse import Returned
from samecase.store.replies import ReplyStore


class Library:
    def __init__(self, store: ReplyStore | None, origin: str, age: float, secrets: Secrets) -> None:
        """With no store it only names the requests. With an `age` of 0 it only takes in."""
        self._store, self._origin, self._age, self._secrets = store, origin, age, secrets
        self.lends = bool(store and age)

    def stop_lending(self) -> None:
        self.lends = False

    def stock(self, case_id: str, number: int, *, beside: Trial | None = None) -> Stock:
        """A trial that is run again gets no old replies but those of the trial `beside` it."""
        if not self._store:
            return Stock(self._origin, self._origin)
        since = time.time() - self._age
        replies = self._store.replies(case_id, number, since) if self.lends else {}
        if beside:
            shared = beside.requests.origins
            replies = {
                k: r for k, r in replies.items() if r.origin in (self._origin, shared.get(k))
            }
        return Stock(self._store.salt, self._origin, replies, keeps_new=True)

    def take_in(self, case_id: str, number: int, returned: Returned) -> None:
        """A reply with a secret in it would have to be masked, and that would hide the leak."""
        harmless = [
            reply
            for reply, said in returned.new
            if not self._secrets.found_in(b"".join([*reply.chunks, msgspec.json.encode(said)]))
        ]
        if self._store and harmless:
            self._store.add(case_id, number, harmless)
