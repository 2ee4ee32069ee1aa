"""Writes this folder's data with the release: `python tests/released/write.py CHECKOUT`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE, CHECKOUT = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve()
WHO = ("--by", "Mei", "--reason")


def cli(folder, *arguments, exits=None, **env):
    done = subprocess.run(
        [sys.executable, "-B", "-P", "-m", "samecase", *arguments, "--json"],
        cwd=folder,
        env={"PYTHONPATH": str(CHECKOUT / "src"), "PATH": os.defpath, **env},
        capture_output=True,
        encoding="utf-8",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert exits in (None, done.returncode), (arguments, done.returncode, done.stdout, done.stderr)
    return {"arguments": arguments, "code": done.returncode, "json": json.loads(done.stdout)}


def make_history(folder):
    """Returns the two runs of each check, by its candidate."""

    def do(*arguments, exits=0, **env):
        return cli(folder, *arguments, exits=exits, **env)["json"]

    do("replay", "record", "baseline", SHOP_IS_OPEN="1")
    suite = folder / "samecase.toml"
    final = suite.read_text()
    suite.write_text(final.replace("max = 60", "max = 30"))
    do("record", *WHO, "The first cases")
    suite.write_text(final)
    do("record", *WHO, "Slow machines need longer")

    checks = {"candidate": do("check")}
    for name, code in {"broken": 1, "loud": 3, "rejected": 3, "excused": 1}.items():
        checks[name] = do("check", "baseline", name, "--reuse-baseline", exits=code)
    pairs = {name: [c["baseline"]["run"], c["candidate"]["run"]] for name, c in checks.items()}
    do("review", "approve", "rice", "--run", pairs["loud"][1], *WHO, "语气可以接受")
    do("review", "reject", "salt", "--run", pairs["rejected"][1], *WHO, "Too loud")
    override = ("--rule", "high_risk_holds", "--run", pairs["excused"][1])
    do("review", "approve", *override, *WHO, "The shelf is being recounted")
    do("baseline", "approve", pairs["candidate"][0], *WHO, "Release 1.0")
    do("run", "candidate", "--where", "aisle=food", "--repeats", "2")
    do("check", "baseline", "stopped", "--max-calls", "10", exits=3)
    do("check", "baseline", "interrupted", exits=130, INTERRUPT_AT="interrupted:salt")
    return pairs


def outputs(folder, pairs):
    """What the release prints for each command, each in a copy of its own."""
    commands = {f"gate {name}": ("gate", *pair) for name, pair in pairs.items()} | {
        "compare": ("compare", *pairs["broken"], "--by", "risk"),
        "runs": ("runs",),
        "show run": ("show", pairs["broken"][1]),
        "show case": ("show", pairs["loud"][1], "rice"),
        "review": ("review", "--run", pairs["loud"][1]),
        "dataset log": ("dataset", "log"),
        "store verify": ("store", "verify"),
        "resume interrupted": ("check", "--resume"),
        "resume stopped": ("check", "baseline", "stopped", "--resume"),
    }
    found = {}
    for number, (name, arguments) in enumerate(commands.items()):
        found[name] = cli(shutil.copytree(folder, folder.with_name(f"copy{number}")), *arguments)
    return found


def public_surface(folder):
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(CHECKOUT / "src"))
    import surface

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
    project = HERE / "project"
    shutil.rmtree(project / "samecase-ledger", ignore_errors=True)
    (project / "recording.jsonl").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(project, Path(scratch, "shop"))
        pairs = make_history(folder)
        cli(folder, "export", "bundle.zip", exits=0)
        shutil.move(folder / "bundle.zip", HERE / "bundle.zip")
        assert not (folder / ".samecase/store.sqlite-wal").exists()
        shutil.copy(folder / ".samecase/store.sqlite", HERE)
        shutil.copy(folder / "recording.jsonl", project)
        shutil.copytree(folder / "samecase-ledger", project / "samecase-ledger")
        (HERE / "outputs.json").write_text(lines(outputs(folder, pairs)) + "\n", encoding="utf-8")
        parts = (f'"{name}":{lines(part)}' for name, part in public_surface(folder).items())
        (HERE / "surface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
