"""Everything that a suite has, as one zip file of plain files with checksums."""

from samecase.bundle.reading import Bundle, Unpacked, adopt, opened, unpack
from samecase.bundle.salvage import Salvage
from samecase.bundle.writing import pack

__all__ = ["Bundle", "Salvage", "Unpacked", "adopt", "opened", "pack", "unpack"]
