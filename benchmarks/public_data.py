"""Reads the public datasets from the folder that SAMECASE_PUBLIC_DATA names."""

import csv
import json
import os
import sys
from collections import defaultdict
from pathlib import Path


def path(name):
    if not (folder := os.environ.get("SAMECASE_PUBLIC_DATA")):
        sys.exit("Set SAMECASE_PUBLIC_DATA to the folder with the public data.")
    return Path(folder, name)


def rows(name):
    with path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def outcomes(name, **wanted):
    """The recorded scores of each case, among the rows with these values."""
    found = defaultdict(list)
    for row in rows(name):
        if all(row[column] == value for column, value in wanted.items()):
            found[row["case_id"]].append(float(row["score"]))
    return dict(found)


def write_lines(file, values):
    lines = (json.dumps(value, ensure_ascii=False) + "\n" for value in values)
    file.write_text("".join(lines), encoding="utf-8")


def router():
    """SmolLM2-1.7B-Instruct's chance of each route, for 48 queries of CLINC150 and 50 prompts."""
    return json.loads(path("router/bank-router.json").read_text())


def at_temperature(chances, temperature):
    weights = [chance ** (1 / temperature) for chance in chances]
    return [weight / sum(weights) for weight in weights]


def router_chances(prompt, temperature):
    """Each case's chance of the right route."""
    data = router()
    return [
        at_temperature(chances, temperature)[data["routes"].index(case["route"])]
        for case, chances in zip(data["cases"], data["prompts"][prompt]["chances"], strict=True)
    ]
