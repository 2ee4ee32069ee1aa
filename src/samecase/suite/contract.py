"""The contract that a suite's files make. Reading it runs none of the user's code."""

from samecase.content import digest
from samecase.ledger import case_terms
from samecase.model import Contract, Dataset, Table, Terms
from samecase.suite.config import SuiteFile

# The others change how long a command takes, and not what it finds.
_JUDGING_SETTINGS = {"repeats", "timeout", "deterministic"}
_LONGEST_TERM = 200


def written_contract(file: SuiteFile, dataset: Dataset) -> Contract:
    """All that stands in the suite file and the dataset themselves."""
    run = {key: value for key, value in file.run.model_dump().items() if key in _JUDGING_SETTINGS}
    settings = {
        "run": run,
        "prices": {model: _terms(price) for model, price in file.prices.items()},
        "replay": _terms(file.replay) if file.replay else {},
        "user": _terms(file.user) if file.user else {},
        "final_state": {"use": file.final_state} if file.final_state else {},
        "shared": {"files": sorted(set(file.shared))} if file.shared else {},
        "unrelated": {"files": sorted(set(file.unrelated))} if file.unrelated else {},
        "guards": {"off": off} if (off := file.guards.names(on=False)) else {},
    }
    return {
        **{f"settings:{name}": terms for name, terms in settings.items() if terms},
        **{f"rule:{name}": _terms(rule) for name, rule in file.rules.items()},
        **{f"evaluator:{name}": _terms(table) for name, table in file.evaluators.items()},
        **{f"case:{case.id}": case_terms(case) for case in dataset},
    }


def _terms(table: Table) -> Terms:
    terms = table.model_dump(mode="json", exclude_defaults=True, exclude=table.unversioned)
    return {
        key: digest(value)[:12] if isinstance(value, str) and len(value) > _LONGEST_TERM else value
        for key, value in terms.items()
    }
