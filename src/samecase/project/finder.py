"""Makes the code that runs the code that was fingerprinted, also in a long-lived process."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from samecase.project.files import file_hash, locate
from samecase.project.reads import importing, watcher
from samecase.project.visit import WatchedSpec


class _FreshLoader(SourceFileLoader):
    """Python's bytecode cache misses an edit that keeps a file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        path = Path(self.path)
        finder.sources[fullname] = self.path
        finder.hashes[path] = file_hash(path)
        return self.source_to_code(path.read_bytes(), self.path)

    def exec_module(self, module: ModuleType) -> None:
        with importing(module.__name__):
            super().exec_module(module)


class _Finder:
    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        """The file of each module that was imported through it."""
        self.hashes: dict[Path, str] = {}
        self.added: list[str] = []
        """The entries that it put on `sys.path`."""
        self._roots: Sequence[Path] = ()

    def serve(self, roots: Sequence[Path]) -> None:
        is_edited = any(not p.exists() or file_hash(p) != hash for p, hash in self.hashes.items())
        if is_edited or watcher.is_stale or roots != self._roots:
            self._forget_modules()
        self._roots = roots
        others = [entry for entry in sys.path if entry not in self.added]
        self.added = [str(root) for root in roots if str(root) not in others]
        sys.path[:] = self.added + others
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        importlib.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name in sys.builtin_module_names or not locate(name, self._roots):
            return None
        spec = PathFinder.find_spec(name, path or [str(root) for root in self._roots])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader, spec.__class__ = _FreshLoader(name, spec.origin), WatchedSpec
        return spec

    def _forget_modules(self) -> None:
        stale = {name.partition(".")[0] for name in self.sources}
        for name in [name for name in sys.modules.copy() if name.partition(".")[0] in stale]:
            del sys.modules[name]
        self.sources, self.hashes = {}, {}
        watcher.forget()


finder = _Finder()
