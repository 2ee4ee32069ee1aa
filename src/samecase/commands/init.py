"""`init`: copies the starter suite."""

from importlib.resources import files
from pathlib import Path

from samecase.errors import UsageError


def copy_starter(folder: Path) -> list[Path]:
    starter = Path(str(files("samecase") / "starter"))
    sources = sorted(p for p in starter.rglob("*") if p.is_file() and p.suffix != ".pyc")
    copies = {Path(folder, source.relative_to(starter)): source for source in sources}
    if taken := [path for path in copies if path.exists()]:
        raise UsageError(f"{taken[0]} exists already. Name a new folder: `samecase init DIR`.")
    try:
        for path, source in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}. Name another folder.") from None
    return list(copies)
