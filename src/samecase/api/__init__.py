"""The commands, as Python. Their logic is in `commands`.

Each method imports its own command, so that none is slowed by loading the others.
"""

from samecase.api.dataset import import_dataset
from samecase.api.files import compare_files, gate_files, import_bundle, init, write_reports
from samecase.api.suite import Suite

__all__ = [
    "Suite",
    "compare_files",
    "gate_files",
    "import_bundle",
    "import_dataset",
    "init",
    "write_reports",
]
