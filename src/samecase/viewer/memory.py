"""What was slow to work out for one page, kept for the next. One request runs at a time."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from samecase.model import Dataset, Manifest
from samecase.store import Store
from samecase.workspace import Workspace

T = TypeVar("T")
_MOST_KEPT = 16
_MOST_DATASETS = 4
_kept: OrderedDict[str, Any] = OrderedDict()
_datasets: dict[str, Dataset] = {}


def _remembered(key: object, compute: Callable[[], T]) -> T:
    name = repr(key)
    found: T = _kept.pop(name) if name in _kept else compute()
    _kept[name] = found
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return found


def of_runs(
    store: Store, manifests: Sequence[Manifest], question: object, compute: Callable[[], T]
) -> T:
    """An answer that holds until the store changes. An unfinished run is read anew each time."""
    if not all(manifest.finished for manifest in manifests):
        return compute()
    return _remembered((store.folder, store.pulse(), manifests, question), compute)


def share_datasets(store: Store) -> None:
    """They are addressed by their content, so they never go stale."""
    for version in list(_datasets)[:-_MOST_DATASETS]:
        del _datasets[version]
    store.datasets = _datasets


def todays_cases(workspace: Workspace) -> Dataset:
    suite = workspace.suite
    if (path := suite.folder / suite.file.dataset).is_file() and not suite.file.files:
        state = path.resolve(), path.stat().st_mtime_ns, path.stat().st_size
        suite.dataset = _remembered(state, lambda: suite.dataset)
    return suite.dataset
