"""Cases are stored with masks in place of their secrets, under the version of the real ones."""

from samecase.errors import UsageError
from samecase.model import Case, Dataset
from samecase.privacy import Secrets
from samecase.privacy.secrets import masked_name
from samecase.store.packing import encoded_in_parts


class _StillMasked(Dataset):
    """Its secrets are not set here, or have other values. It can be shown, but not run."""


def masked(dataset: Dataset, secrets: Secrets) -> list[Case]:
    cases = list(dataset)
    has_one = any(map(secrets.found_in, encoded_in_parts(cases)))
    return list(map(secrets.scrub_case, cases)) if has_one else cases


def restored(cases: list[Case], version: str, secrets: Secrets) -> Dataset:
    dataset = Dataset(cases)
    if masked_name(cases) and dataset.version != version:
        dataset = Dataset(secrets.restore(cases, list[Case]))
        if dataset.version != version:
            dataset = _StillMasked(cases)
    dataset.version = version
    return dataset


def may_have_version(cases: list[Case], version: str) -> bool:
    """Without their secrets, masked cases cannot be checked."""
    return Dataset(cases).version == version or masked_name(cases) is not None


def require_secrets(dataset: Dataset, run: str) -> None:
    """An agent that got a mask for a key would fail, through no fault of its own."""
    if isinstance(dataset, _StillMasked):
        raise UsageError(
            f"The cases of run {run} held the secret {masked_name(list(dataset))}. Set it to the "
            "value that it had, or start a new run."
        )
