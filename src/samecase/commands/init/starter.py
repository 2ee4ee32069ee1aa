"""A small suite that runs at once."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from samecase.errors import UsageError


def copy_starter(folder: Path) -> list[Path]:
    starter = Path(str(files("samecase") / "starter"))
    sources = sorted(p for p in starter.rglob("*") if p.is_file() and p.suffix != ".pyc")
    copies = {Path(folder, source.relative_to(starter)): source for source in sources}
    return write_new({path: source.read_bytes() for path, source in copies.items()})


def write_new(contents: Mapping[Path, bytes]) -> list[Path]:
    if taken := [path for path in contents if path.exists()]:
        raise UsageError(f"{taken[0]} exists already. Name a new folder: `samecase init DIR`.")
    try:
        for path, data in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}. Name another folder.") from None
    return list(contents)
