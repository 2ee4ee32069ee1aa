"""`langfuse doctor`. It needs no suite."""

from pathlib import Path

from samecase.langfuse import LangfuseTable
from samecase.langfuse.results import Diagnosis
from samecase.suite import LoadedSuite
from samecase.suite.config import suite_path


def doctor(suite_file: Path) -> Diagnosis:
    from samecase.langfuse.doctor import diagnose

    path = suite_path(suite_file)
    table = LoadedSuite(path).langfuse if path.exists() else LangfuseTable()
    return diagnose(table.read_back)
