"""Keeps a dataset on the server equal to the suite's cases, without undoing anyone's edit."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

from langfuse.api import DatasetStatus
from msgspec.structs import replace

from samecase.content import as_json
from samecase.errors import UsageError
from samecase.langfuse import items
from samecase.langfuse.results import Synced
from samecase.langfuse.server import Server, in_path, pages, unless_absent
from samecase.langfuse.settings import ServerError
from samecase.model import Case, Dataset
from samecase.store import Store

_WRITERS = 8
_PROBED_CASES = 3


def read_items(server: Server, name: str, version: datetime | None = None) -> Iterator[Any]:
    """The active items, each once, the oldest first."""
    listed = pages(server.api.dataset_items.list, dataset_name=name, version=version)
    return reversed({item.id: item for item in listed}.values())


def _require_not_renamed(server: Server, name: str, cases: Dataset) -> None:
    """Ids are unique in a project, so a new dataset of the old name could take no case."""
    for id in (items.stable_id(name, case.id) for case in islice(cases, _PROBED_CASES)):
        if item := unless_absent(partial(server.api.dataset_items.get, id)):
            now = (d.name for d in pages(server.api.datasets.list) if d.id == item.dataset_id)
            raise UsageError(
                f"The dataset {name!r} has another name on the server now. Under [langfuse], set "
                f"dataset = {as_json(next(now, item.dataset_name))}."
            )


class ServerDataset:
    def __init__(self, server: Server, store: Store, name: str, cases: Dataset) -> None:
        self._server, self._store, self.name = server, store, name
        datasets = server.api.datasets
        found = unless_absent(lambda: datasets.get(in_path(name)))
        if not found:
            _require_not_renamed(server, name, cases)
        self.id: str = (found or datasets.create(name=name)).id
        self._is_new = found is None
        self._items = {item.id: item for item in read_items(server, name)} if found else {}
        self._ids = {items.case_of(item, name).id: item.id for item in self._items.values()}
        # Items that others made have no mark. This is how each looked when it last equalled a case.
        self._agreed = store.records(f"langfuse/agreed/{self.id}", str)

    def item_id(self, case_id: str) -> str:
        """A case that was pulled has its item's id as its own. A renamed dataset keeps its ids."""
        usual = items.stable_id(self.name, case_id)
        if case_id in self._items:
            return case_id
        return usual if usual in self._items else str(self._ids.get(case_id, usual))

    def sync(self, dataset: Dataset, *, force: bool = False) -> Synced:
        result, cases = Synced(dataset=self.name), {self.item_id(c.id): c for c in dataset}
        agreed: dict[str, str] = {}
        changed = []
        for id, case in cases.items():
            if (item := self._items.get(id)) and self._equals(item, case):
                result.unchanged += 1
                agreed |= {} if self._is_untouched(item) else {id: items.content_hash(item)}
            else:
                changed.append(case)
        self._store.save_records(f"langfuse/agreed/{self.id}", agreed)
        removed = [item for id, item in self._items.items() if id not in cases]
        writers = ThreadPoolExecutor(_WRITERS)
        try:
            list(writers.map(lambda case: self._upsert(case, result, force), changed))
            list(writers.map(lambda item: self._archive(item, result, force), removed))
        finally:
            writers.shutdown(cancel_futures=True)
        for ids in (result.created, result.updated, result.archived):
            ids.sort()
        return result

    def _equals(self, item: Any, case: Case) -> bool:
        return replace(items.case_of(item, self.name), id=case.id).version == case.version

    def _is_untouched(self, item: Any) -> bool:
        is_agreed = self._agreed.get(item.id) == items.content_hash(item)
        return is_agreed or items.is_as_we_wrote_it(item)

    def _upsert(self, case: Case, result: Synced, force: bool) -> None:
        api, id = self._server.api.dataset_items, self.item_id(case.id)
        item = self._items.get(id)
        if not item and not self._is_new:  # Lists leave out what is archived.
            item = unless_absent(lambda: api.get(id))
        if item and not force:
            if item.status == DatasetStatus.ARCHIVED and not items.mark_of(item).get("archived"):
                result.conflicts[case.id] = "archived on the server"
                return
            if not self._is_untouched(item) and not self._equals(item, case):
                result.conflicts[case.id] = "edited on the server"
                return
        where = {"dataset_name": self.name, "id": id, "status": DatasetStatus.ACTIVE}
        try:
            stored = api.create(**where, **items.fields_of(case))
            if not (self._equals(stored, case) and items.is_as_we_wrote_it(stored)):
                api.create(**where, **items.fields_of(case, stored_as=stored))
        except ServerError as error:
            if error.status not in (400, 409, 413):
                raise
            result.refused[case.id] = str(error)
        else:
            (result.updated if item else result.created).append(case.id)

    def _archive(self, item: Any, result: Synced, force: bool) -> None:
        case_id, mark = items.case_of(item, self.name).id, items.mark_of(item)
        was_synced = case_id != item.id or item.id in self._agreed
        is_adopted = was_synced and not mark and item.id not in self._agreed
        if not (force or is_adopted or (was_synced and self._is_untouched(item))):
            why = "edited on the server, and removed here" if was_synced else "only on the server"
            result.conflicts[case_id] = why
            return
        metadata = item.metadata if isinstance(item.metadata, dict) else {}
        mark = {"id": case_id, "hash": items.content_hash(item)} | mark | {"archived": True}
        self._server.api.dataset_items.create(
            dataset_name=self.name,
            id=item.id,
            status=DatasetStatus.ARCHIVED,
            metadata=metadata | {items.MARK: mark},
        )
        result.archived.append(case_id)
