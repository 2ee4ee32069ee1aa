"""Writes index/passages.json, which git ignores."""

import json
from pathlib import Path

from shop.search import INDEX, terms

passages = []
for page in sorted(Path("knowledge").glob("*.md")):
    _title, *paragraphs = page.read_text("utf-8").strip().split("\n\n")
    for paragraph in paragraphs:
        passages.append({"page": page.stem, "text": paragraph, "terms": sorted(terms(paragraph))})
INDEX.parent.mkdir(exist_ok=True)
INDEX.write_text(json.dumps(passages))
