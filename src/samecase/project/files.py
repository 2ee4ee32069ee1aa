"""What a file of the project is, and what is in it."""

import ast
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from samecase.content import digest, digest_bytes
from samecase.model.files import ABSENT

_LARGEST_HASHED = 100_000_000
_SETTINGS = (
    *(".env*", "*.env", "*.local.*", "local_settings.py", ".python-version", ".npmrc", ".netrc"),
    *("secrets.*", ".secrets*", "credentials*", "*.pem", "*.key"),
)


def file_hash(path: Path) -> str:
    # Git may check the same text out with either line end.
    return digest_bytes(path.read_bytes().replace(b"\r\n", b"\n"))


def content_hash(path: Path) -> str:
    """A short hash of a file of any size, of the names in a folder, or of there being neither."""
    try:
        if path.is_dir():
            return digest(sorted(p.name for p in path.glob("[!.]*") if p.name != "__pycache__"))[
                :12
            ]
        status = path.stat()
        if status.st_size > _LARGEST_HASHED or not path.is_file():
            return digest([status.st_size, status.st_mtime_ns])[:12]
        return file_hash(path)[:12]
    except OSError:
        return ABSENT


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or path.is_relative_to(sys.base_prefix + "/lib")


_ENVIRONMENTS = {".venv", "venv", "node_modules"}


def is_tool(path: Path) -> bool:
    """Whether it was installed for the project, and is none of its code."""
    return not _ENVIRONMENTS.isdisjoint(path.parts)


def is_setting(path: Path) -> bool:
    """For a file that git ignores: whether it belongs to the machine, and not to a version."""
    return any(fnmatch(path.name, pattern) for pattern in _SETTINGS)


def locate(module: str, roots: Sequence[Path]) -> tuple[str, Path] | None:
    """A module's path under its root, and its file. samecase is never the user's code."""
    stem = module.replace(".", "/")
    if stem.partition("/")[0] in ("", "samecase"):
        return None
    names = (f"{stem}/__init__.py", f"{stem}.py")
    files = ((name, root / name) for root in roots for name in names)
    return next(((name, path) for name, path in files if path.is_file()), None)


def differ_only_in_comments(one: Path, other: Path) -> bool:
    """Or in layout. A docstring counts, since it may describe a tool to a model."""
    try:
        trees = {ast.dump(ast.parse(path.read_bytes())) for path in (one, other)}
    except (SyntaxError, ValueError):
        return False
    return one.suffix == ".py" and len(trees) == 1
