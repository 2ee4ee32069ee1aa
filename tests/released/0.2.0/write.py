"""Writes this folder's data with the release. See ../README.md."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from released.model import Model

HERE, CHECKOUT = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve()
ENV = {"PYTHONPATH": str(CHECKOUT / "src"), "PATH": os.defpath}
WHO = ("--by", "Mei", "--reason")
LABELS = {
    "Mei": {"refund": 1, "invoice": 1, "parcel": 0, "receipt": 1, "chat": 0},
    "欧阳": {"refund": 1, "invoice": 0, "parcel": 0},
}


def start(folder, *arguments, **env):
    return subprocess.Popen(
        [sys.executable, "-B", "-P", "-m", "samecase", *arguments],
        cwd=folder,
        env=ENV | env,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def cli(folder, *arguments, exits=None, **env):
    with start(folder, *arguments, "--json", **env) as process:
        out = process.stdout.read()
    assert exits in (None, process.returncode), (arguments, process.returncode, out)
    return {"arguments": arguments, "code": process.returncode, "json": json.loads(out)}


def label(folder, run):
    with start(folder, "view", "--port", "0", "--no-open") as viewer:
        try:
            address = viewer.stdout.readline().split()[0]
            for by, levels in LABELS.items():
                for case, level in levels.items():
                    form = {"judge": '"polite"', "case": f'"{case}"', "trial": 0, "level": level}
                    form |= {"run": run, "by": by}
                    sent = httpx.post(f"{address}/label", data=form, headers={"origin": address})
                    assert sent.status_code == 303, sent.text
        finally:
            viewer.send_signal(signal.SIGINT)


def make_history(folder):
    """Returns the two runs of each check, by its candidate."""

    def do(*arguments, exits=0, **env):
        return cli(folder, *arguments, exits=exits, **env)["json"]

    def decide(decision, check, *options):
        (item,) = do("review", "--check", check["check"])["items"]
        (group,) = item["groups"]
        do("review", decision, "--group", group["group"], "--check", check["check"], *options)

    do("replay", "record", "baseline", DESK_IS_OPEN="1")
    do("record", *WHO, "The first cases")
    decide("approve", do("check", "baseline", "kept", exits=3), "--keep", *WHO, "A new team")

    checks = {"candidate": do("check")}
    for name, code in {"broken": 1, "moved": 3, "rejected": 3, "kept": 0}.items():
        checks[name] = do("check", "baseline", name, "--reuse-baseline", exits=code)
    pairs = {name: [c["baseline"]["run"], c["candidate"]["run"]] for name, c in checks.items()}
    decide("approve", checks["moved"], *WHO, "新的名字")
    decide("reject", checks["rejected"], *WHO, "Parcels have their own team")

    label(folder, pairs["candidate"][1])
    assert not do("judge", "calibrate")["accepted"]
    rows = [f"c{n},{word},{word}\n" for n, word in enumerate(["pass", "fail"] * 50)]
    (folder / "labels.csv").write_text("case_id,human,judge\n" + "".join(rows))
    assert do("judge", "calibrate", "--labels", "labels.csv", "--judge", "polite")["accepted"]

    do("baseline", "approve", pairs["candidate"][0], *WHO, "Release 2.0")
    do("sweep")
    do("check", "baseline", "stopped", "--max-calls", "14", exits=3)
    do("check", "baseline", "interrupted", exits=130, INTERRUPT_AT="interrupted:accounts")
    return pairs


def outputs(folder, pairs):
    """What the release prints for each command, each in a copy of its own."""
    commands = {f"gate {name}": ("gate", *pair) for name, pair in pairs.items()} | {
        "compare": ("compare", *pairs["broken"], "--by", "risk"),
        "runs": ("runs",),
        "show run": ("show", pairs["broken"][1]),
        "show conversation": ("show", pairs["broken"][1], "chat"),
        "show file": ("show", pairs["candidate"][1], "receipt"),
        "review": ("review", "--run", pairs["moved"][1]),
        "judge calibrate": ("judge", "calibrate", "--run", pairs["candidate"][1]),
        "dataset log": ("dataset", "log"),
        "store verify": ("store", "verify"),
        "sweep": ("sweep", "--resume"),
        "resume interrupted": ("check", "--resume"),
        "resume stopped": ("check", "baseline", "stopped", "--resume"),
    }
    found = {}
    for number, (name, arguments) in enumerate(commands.items()):
        found[name] = cli(shutil.copytree(folder, folder.with_name(f"copy{number}")), *arguments)
        assert "error" not in found[name]["json"], found[name]
    del found["judge calibrate"]["json"]["entry"]  # It is named by the time of the command.
    return found


def public_surface(folder):
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(CHECKOUT / "src"))
    from released import surface

    from samecase.viewer.app import _VIEWS

    assert Path(surface.samecase.__file__).is_relative_to(CHECKOUT)
    return {
        "python": surface.python_names(),
        "commands": surface.commands(),
        "suite": dict.fromkeys(surface.suite_keys(cli(folder, "schema")["json"])),
        "action": surface.action(CHECKOUT / "action.yml"),
        "routes": {"viewer": [" ".join(route) for route in _VIEWS]},
        "options": {"pytest": ["--samecase-locked"]},
    }


def lines(mapping):
    """A JSON object with one line for each key."""
    compact = {"ensure_ascii": False, "separators": (",", ":")}
    pairs = (f"{json.dumps(key)}:{json.dumps(value, **compact)}" for key, value in mapping.items())
    return "{\n" + ",\n".join(pairs) + "\n}"


def main():
    """It starts from the cases as they were before `--keep`."""
    project = HERE / "project"
    shutil.rmtree(project / "samecase-ledger", ignore_errors=True)
    (project / "recording.jsonl").unlink(missing_ok=True)
    shutil.copy(HERE / "first-cases.jsonl", project / "cases.jsonl")
    with tempfile.TemporaryDirectory() as scratch, Model() as model:
        ENV.update(model.environment)
        folder = shutil.copytree(project, Path(scratch, "desk"))
        pairs = make_history(folder)
        cli(folder, "export", "bundle.zip", exits=0)
        shutil.move(folder / "bundle.zip", HERE / "bundle.zip")
        assert not list(folder.glob(".samecase/**/*-wal"))
        shutil.copy(folder / ".samecase/store.sqlite", HERE)
        for name in ("files", "replies"):
            shutil.rmtree(HERE / name, ignore_errors=True)
            shutil.copytree(folder / ".samecase" / name, HERE / name)
        for name in ("cases.jsonl", "recording.jsonl"):
            shutil.copyfile(folder / name, project / name)
        shutil.copytree(folder / "samecase-ledger", project / "samecase-ledger")
        (HERE / "outputs.json").write_text(lines(outputs(folder, pairs)) + "\n", encoding="utf-8")
        parts = (f'"{name}":{lines(part)}' for name, part in public_surface(folder).items())
        (HERE / "surface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
