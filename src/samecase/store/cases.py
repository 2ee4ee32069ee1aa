"""Cases are stored with masks in place of their secrets, under the version of the real ones."""

from collections.abc import Callable, Iterable

from msgspec.json import encode

from samecase.errors import UsageError
from samecase.model import Case, Dataset
from samecase.privacy import Secrets
from samecase.privacy.secrets import has_mask, masked_name
from samecase.store.packing import encoded_in_parts


class _StillMasked(Dataset):
    """Its secrets are not set here, or have other values. It can be shown, but not run."""


def masked(dataset: Dataset, secrets: Secrets) -> list[Case]:
    cases = list(dataset)
    has_one = any(map(secrets.found_in, encoded_in_parts(cases)))
    return list(map(secrets.scrub_case, cases)) if has_one else cases


def restored(
    cases: list[Case], version: str, secrets: Secrets, todays: Callable[[], Iterable[Case]] = list
) -> Dataset:
    """A secret comes back from its variable, or from today's form of a case that is unchanged."""
    dataset = Dataset(cases)
    if has_mask(cases) and dataset.version != version:
        real = {encode(secrets.scrub_case(case)): case for case in todays()}
        found = [real.get(encode(case), case) for case in cases]
        dataset = Dataset(secrets.restore(found, list[Case]))
        if dataset.version != version:
            dataset = _StillMasked(cases)
    dataset.version = version
    return dataset


def may_have_version(cases: list[Case], version: str) -> bool:
    """Without their secrets, masked cases cannot be checked."""
    return Dataset(cases).version == version or has_mask(cases)


def require_secrets(dataset: Dataset, run: str) -> None:
    """An agent that got a mask for a key would fail, through no fault of its own."""
    if not isinstance(dataset, _StillMasked):
        return
    if name := masked_name(list(dataset)):
        raise UsageError(
            f"The cases of run {run} held the secret {name}. Set it to the value that it had, or "
            "start a new run."
        )
    raise UsageError(
        f"The cases of run {run} held a key or a password, which is not stored. Restore the cases "
        "as they were, or start a new run."
    )
