"""Tries each judge once, before the agent is paid for."""

from samecase.chat import Chat, Question
from samecase.chat.client import Manner, refuses_the_form
from samecase.content import digest
from samecase.errors import UsageError, describe
from samecase.model import Trace
from samecase.tracing import Recorder, install
from samecase.workspace import Workspace

_RECORDS = "manner"


def try_judges(workspace: Workspace) -> list[Trace]:
    """The store keeps what each has shown. Gives the traces of the requests that this took."""
    evaluators, store, traces = workspace.suite.evaluators, workspace.store, []
    for name, judge in evaluators.judges.items():
        judge.require_keys(place := evaluators.place(name))
        for chat in judge.chats if (question := judge.trial_question) else ():
            assert question
            try:
                address = str(chat.connect().base_url)
            except Exception:  # As with no key. If the judge is needed, its scores will say so.
                continue
            key = digest([judge.metric.version, chat.model, address])
            if manner := store.record(_RECORDS, key, Manner):
                chat.manner = manner
                continue
            if any(
                run.finished and run.metrics.get(name) == judge.metric for run in store.manifests()
            ):
                continue  # It has scored a whole run.
            install()
            recorder = Recorder(name)
            try:
                with recorder.as_current():
                    if _answers(chat, question, place):
                        store.save_records(_RECORDS, {key: chat.manner})
            finally:
                traces.append(recorder.finish())
    return traces


def _answers(chat: Chat, question: Question, place: str) -> bool:
    """Any failure but a refusal of the request's form may pass, and the run has retries for it."""
    try:
        chat.ask(question)
    except Exception as error:
        if refuses_the_form(error):
            raise UsageError(
                f"{place}: {chat.model} refused a trial request: {describe(error)[:400]}. Check "
                "`model`, `structured` and `extra_body`."
            ) from None
        return False
    return True
