"""Decides which stored replies each trial may use, and keeps its new ones."""

import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from samecase.compare.behaviour import control_of, is_unreached
from samecase.compare.conditions import changed_files
from samecase.model import Trial
from samecase.model.replies import ReplyFile, StoredReply, TrialReplies
from samecase.model.runs import FRESH_REPLIES
from samecase.privacy import Secrets
from samecase.runner.jobs import Job
from samecase.store.replies import ReplyStore
from samecase.traffic.reply_file import is_usable

Replies = dict[str, StoredReply]
_MOST_SIMILAR = 200
_NEVER = sys.float_info.max


@dataclass(kw_only=True)
class ReplySource:
    store: ReplyStore
    secrets: Secrets
    origin: str
    """The check or run that new replies name."""
    age: float
    """Up to which those of other checks are used."""
    began: float
    shares: bool
    """If not, only the control gets stored replies."""
    repeats_replies: bool = False
    """See `Check.repeats_replies`."""
    has_same_code: bool = True
    sends_all: bool = False
    """For agents on other machines, which cannot look replies up."""

    def for_job(self, job: Job) -> TrialReplies:
        replies = TrialReplies(self.store.salt, self.origin, keeps_new=True)
        if not self.shares:
            return replies
        # A trial that is run again gets no old replies but those of the trial beside it.
        beside = job.other_trial
        oldest = _NEVER if beside else time.time() - self.age
        if self.sends_all:
            found = self.store.replies(job.case_id, job.number, since=min(oldest, self.began))
            replies.stored = {k: r for k, r in found.items() if is_usable(r, self.origin, oldest)}
        elif not self.store.is_empty:
            replies.file = ReplyFile(str(self.store.path), job.case_id, job.number, oldest)
        replies.stored |= self.of(beside) if beside else {}
        if job.sides and not job.pair:
            self._add_those_of_the_baseline(job, replies)
        return self.with_parts(replies)

    def _add_those_of_the_baseline(self, job: Job, replies: TrialReplies) -> None:
        assert job.sides
        baseline, candidate = job.sides
        own = self.of(model) if (model := self.model_for(job)) else {}
        replies.stored |= own
        if baseline.control and not control_of(baseline.run, job.case_id).obstacle:
            is_first = job.side is baseline and not model
            replies.similar = list(replies.stored if is_first else own)[:_MOST_SIMILAR]
            if replies.file:
                replies.file.finds_similar = is_first
        if job.side is candidate and (replies.stored or replies.file):
            replies.probes = self._may_connect_otherwise(job)

    def model_for(self, job: Job) -> Trial | None:
        """The baseline's trial whose replies the job is to get."""
        assert job.sides
        baseline, candidate = job.sides
        if self.is_repeated(job):
            return baseline.run.trial(job.case_id, job.number % baseline.run.repeats(job.case_id))
        return baseline.run.trial(job.case_id, job.number) if job.side is candidate else None

    def is_repeated(self, job: Job) -> bool:
        """Whether it is a rerun that gets the replies of the first pass."""
        if not (job.sides and self.shares and self.repeats_replies):
            return False
        runs = job.sides[0].run, job.sides[1].run
        is_rerun = runs[0].repeats(job.case_id) <= job.number < FRESH_REPLIES
        return is_rerun and is_unreached(runs, job.case_id)

    def _may_connect_otherwise(self, job: Job) -> bool:
        assert job.sides
        old, new = (side.run.manifest for side in job.sides)
        has_other_settings = not old.reads.task.keys().isdisjoint(changed_files(old, new))
        has_other_libraries = any(
            each.is_python and not each.is_development for each in old.changed_libraries
        )
        return not self.has_same_code or has_other_libraries or has_other_settings

    def of(self, trial: Trial) -> Replies:
        """Those that it got, as far as they are still stored."""
        origins = trial.requests.origins
        found = self.store.replies(trial.case_id, trial.number, since=0, keys=list(origins))
        return {key: reply for key, reply in found.items() if reply.origin == origins[key]}

    def with_parts(self, replies: TrialReplies) -> TrialReplies:
        if replies.similar:
            replies.parts = self.store.parts(replies.stored[key] for key in replies.similar)
        return replies

    def keep(
        self,
        case_id: str,
        number: int,
        new: Iterable[tuple[StoredReply, object]],
        parts: Mapping[str, bytes] = {},
    ) -> None:
        """A reply with a secret in it would have to be masked, and that would hide the leak."""
        harmless = []
        for reply, said in new:
            shown = b"".join([*reply.chunks, msgspec.json.encode([said, reply.headers])])
            if not self.secrets.found_in(shown):
                harmless.append(reply)
        parts = {hash: part for hash, part in parts.items() if not self.secrets.has_known_one(part)}
        if harmless or parts:
            self.store.add(case_id, number, harmless, parts)

    def share_only_if_identical(self, trial: Trial) -> None:
        """For a trial whose control has failed: also in later checks."""
        exact = [(replace(reply, request=None), None) for reply in self.of(trial).values()]
        self.keep(trial.case_id, trial.number, exact)
