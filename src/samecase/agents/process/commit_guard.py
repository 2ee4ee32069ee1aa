"""Makes sure that a commit's agent runs none of today's code."""

import json
import sys
from importlib.metadata import distributions
from pathlib import Path

from samecase.project import is_installed


class CommitGuard:
    def __init__(self, place: str, work_tree: Path) -> None:
        self._place, self._work_tree = place, work_tree
        self._copies = _installed_copies(work_tree)
        self._checked: set[str] = set()

    def refusal(self) -> str | None:
        """About the modules that were imported since it was last asked."""
        for name in set(sys.modules) - self._checked:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            is_ours = name.partition(".")[0] in ("samecase", "__main__")
            if isinstance(file, str) and not is_ours and self._is_todays(Path(file)):
                return (
                    f"{self._place}: the module {name} came from {Path(file).resolve()}, which is "
                    "not that commit's copy, so both sides would run the same code. Install its "
                    "project with `uv sync` or `pip install -e`, or put its folder on PYTHONPATH."
                )
            self._checked.add(name)
        return None

    def _is_todays(self, file: Path) -> bool:
        path = file.resolve()  # What git ignores is linked to today's.
        is_in_work_tree = path.is_relative_to(self._work_tree) and not is_installed(path)
        return is_in_work_tree or file in self._copies


def _installed_copies(work_tree: Path) -> set[Path]:
    """The modules that were installed by copying them out of the work tree."""
    copies: set[Path] = set()
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        is_ours = f"{origin.get('url')}/".startswith(f"{work_tree.as_uri()}/")
        if is_ours and "dir_info" in origin and not origin["dir_info"].get("editable"):
            copies.update(Path(str(file.locate())) for file in distribution.files or ())
    return copies
