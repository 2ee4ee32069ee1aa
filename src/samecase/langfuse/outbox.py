"""Gets an experiment onto the server, every span once.

A span that is sent twice is counted twice, and the server shows a write only seconds later. So the
store notes each trace before it is sent, and one that may be on its way is not sent again until
the server has had its time. Scores are upserts, and need no such care.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from samecase.langfuse.experiment import Experiment, Parcel
from samecase.langfuse.media import upload
from samecase.langfuse.server import IDS_PER_REQUEST, Server, chunks
from samecase.langfuse.settings import ServerError
from samecase.langfuse.spans import SCORE_PREFIX

_FIRST_PAUSE = 0.5


class Delivery:
    def __init__(self, server: Server, experiment: Experiment, read_back: float) -> None:
        self._server, self._experiment, self._read_back = server, experiment, read_back
        self._kind = f"langfuse/sent/{server.url}/{server.project.id}/{experiment.run.id}"
        self._sent_at = experiment.store.records(self._kind, float)
        self.traces: set[str] = set()
        self.sent = 0
        self.refusals: list[str] = []
        self.outdated: set[str] = set()
        """Our scores and traces that should be gone, and that the server would not delete."""
        self._is_resend = bool(self._sent_at)

    @property
    def unsent(self) -> int:
        """The trials that have not left this machine."""
        run = self._experiment.run
        trials = max(run.planned, sum(map(len, run.trials.values())))
        return max(0, trials - sum(map(bool, self._sent_at.values())))

    def send(self) -> None:
        """Sends what the server lacks, and does not wait to see it there."""
        self._send_all(look_first=bool(self._sent_at))
        self._delete_replaced()

    def push(self) -> int:
        """Sends, reads back, and returns how many spans and scores are missing."""
        held, sent = self._send_all(look_first=True)
        if late := self._await(held):
            self._send(late)
        missing = sum(parcel.size for parcel in self._await(sent + late))
        self._delete_replaced()
        return missing

    def _send_all(self, look_first: bool) -> tuple[list[Parcel], list[Parcel]]:
        """Returns the parcels that may still be on their way, and those that it sent."""
        held, sent = [], []
        for chunk in chunks(self._experiment.parcels(), IDS_PER_REQUEST):
            self.traces |= {parcel.trace_id for parcel in chunk if parcel.trace_id}
            due = []
            for parcel in self._lacking(chunk, tidy=True) if look_first else chunk:
                if parcel.spans and self._seconds_left(parcel) > 0:
                    held.append(parcel._replace(scores=[]))
                    parcel = parcel._replace(spans=[])
                due.append(parcel)
            self._send(due)
            sent += due
        return held, sent

    def _send(self, parcels: list[Parcel]) -> None:
        with_spans = [parcel for parcel in parcels if parcel.spans]
        for parcel in with_spans:
            for file in parcel.media:
                upload(self._server, parcel.trace_id or "", file)
        self._note(with_spans, time.time())
        try:
            self.refusals += self._server.send_spans([s for p in with_spans for s in p.spans])
        except ServerError as error:
            self._note(with_spans, time.time() if error.may_be_stored else 0.0)
            raise
        scores = [score for parcel in parcels for score in parcel.scores]
        self.refusals += self._server.send_scores(scores, may_be_there=self._is_resend)
        self.sent += sum(parcel.size for parcel in parcels)

    def _note(self, parcels: Iterable[Parcel], when: float) -> None:
        times = {parcel.trace_id: when for parcel in parcels if parcel.trace_id}
        self._experiment.store.save_records(self._kind, times)
        self._sent_at |= times

    def _seconds_left(self, parcel: Parcel) -> float:
        return self._sent_at.get(parcel.trace_id or "", 0) + self._read_back - time.time()

    def _await(self, parcels: list[Parcel]) -> list[Parcel]:
        """What is still lacking when the server has stored nothing more for `read_back` seconds."""
        deadline, pause = time.monotonic() + self._read_back, _FIRST_PAUSE
        while True:
            is_last, before = time.monotonic() >= deadline, sum(parcel.size for parcel in parcels)
            parcels = [
                p for chunk in chunks(parcels, IDS_PER_REQUEST) for p in self._lacking(chunk)
            ]
            if sum(parcel.size for parcel in parcels) < before:
                is_last, deadline = False, time.monotonic() + self._read_back
            if is_last or not parcels:
                return parcels
            time.sleep(min(pause, self._read_back / 4))
            pause *= 1.5

    def _lacking(self, parcels: list[Parcel], *, tidy: bool = False) -> Iterator[Parcel]:
        """The part of each that the server does not show. `tidy` deletes our outdated scores."""
        server = self._server
        traces = [parcel.trace_id for parcel in parcels if parcel.trace_id and parcel.spans]
        spans = {(span["traceId"], span["id"]) for span in server.observations_of(traces, "core")}
        stored = list(server.scores_of(p.trace_id for p in parcels if p.trace_id and p.scores))
        if any(parcel.trace_id is None for parcel in parcels):
            stored += server.scores(experimentId=self._experiment.run.id)
        hashes = {score["id"]: (score.get("metadata") or {}).get("hash") for score in stored}
        self._is_resend |= tidy and bool(hashes)
        if tidy:
            for id in hashes.keys() - {s["id"] for parcel in parcels for s in parcel.scores}:
                if id.startswith(SCORE_PREFIX):
                    self._delete([id], partial(server.delete_score, id))
        for parcel in parcels:
            lacking = parcel._replace(
                spans=[
                    span for span in parcel.spans if (span["traceId"], span["spanId"]) not in spans
                ],
                scores=[s for s in parcel.scores if hashes.get(s["id"]) != s["metadata"]["hash"]],
            )
            if lacking.size:
                yield lacking

    def _delete(self, ids: Iterable[str], request: Callable[[], object]) -> bool:
        """After one refusal it asks no more, and a later push tries again."""
        try:
            if not self.outdated:
                request()
                return True
        except ServerError as error:
            if error.status not in (403, 429):
                raise
        self.outdated.update(ids)
        return False

    def _delete_replaced(self) -> None:
        """A resumed trial has a new trace, in place of the one that stood for its failure."""
        replaced = [id for id, when in self._sent_at.items() if when and id not in self.traces]
        for ids in chunks(replaced, IDS_PER_REQUEST):
            parcels = [Parcel(id, [], []) for id in ids]
            # Deleting a trace that is still on its way would delete nothing.
            is_settled = max(map(self._seconds_left, parcels)) <= 0
            shown = {span["traceId"] for span in self._server.observations_of(ids, "core")}
            delete = partial(self._server.api.trace.delete_multiple, trace_ids=sorted(shown))
            if shown and not self._delete(shown, delete):
                continue
            self._note((p for p in parcels if is_settled or p.trace_id in shown), 0.0)
