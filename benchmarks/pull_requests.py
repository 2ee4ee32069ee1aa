"""How many harmless pull requests samecase holds, how many harmful ones it passes, and the cost.

A cell is one agent, one suite and one change: a plain `samecase check` on a branch, with an empty
store and a noisy model. Only the command line is used, so any release can be measured.

In `pull_requests/`, a repository is `common/`, then `AGENT/repository/`, then `AGENT/SUITE/`.
`harmless.toml` and `harmful.toml` have a table for each change, with these keys:

  edits              Each has `file`, `old` and `new`, and `agents` if it is not for all of them.
                     `file` may be a glob. With no `old`, `new` is added to the end of the file.
  suites             Left out: both.
  rewords_free_text  With no labels this is rightly a review, so that cell is counted apart.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from shop_model import SKILLS, Model

FILES = Path(__file__).parent / "pull_requests"
SAMECASE = Path(sys.executable).with_name("samecase")
SERVED = {"service": "tickets"}
"""These are another agent behind a FastAPI server. They get that agent's changes."""
AGENTS = (*SKILLS, *SERVED)
START = "python -m uvicorn shop.web:app --port $PORT"
SUITES = ("init", "labelled")
BUILD = ["python", "build_index.py"]
LONGEST_COMMAND_SECONDS = 600


@dataclass(frozen=True)
class Edit:
    file: str
    new: str
    old: str | None = None
    agents: list[str] = field(default_factory=lambda: list(SKILLS))

    def apply(self, folder):
        if self.old is None:
            (folder / self.file).parent.mkdir(parents=True, exist_ok=True)
            with (folder / self.file).open("a", encoding="utf-8") as file:
                file.write(self.new)
            return
        paths = [path for path in folder.glob(self.file) if self.old in path.read_text("utf-8")]
        if not paths:
            raise ValueError(f"{folder / self.file} does not have the text {self.old!r}.")
        for path in paths:
            path.write_text(path.read_text("utf-8").replace(self.old, self.new), "utf-8")


@dataclass(frozen=True)
class Change:
    name: str
    kind: str
    edits: list[Edit]
    suites: list[str] = field(default_factory=lambda: list(SUITES))
    rewords_free_text: bool = False

    def fits(self, agent, suite):
        return suite in self.suites and any(
            SERVED.get(agent, agent) in edit.agents for edit in self.edits
        )

    def kind_in(self, suite):
        return "reworded" if self.rewords_free_text and suite == "init" else self.kind

    def apply(self, agent, folder):
        for edit in self.edits:
            if SERVED.get(agent, agent) in edit.agents:
                edit.apply(folder)


def read_changes():
    for kind in ("harmless", "harmful"):
        for name, table in tomllib.loads((FILES / f"{kind}.toml").read_text("utf-8")).items():
            edits = [Edit(**edit) for edit in table.pop("edits")]
            yield Change(name, kind, edits, **table)


CHANGES = {change.name: change for change in read_changes()}


@dataclass(frozen=True)
class Cell:
    agent: str
    suite: str
    change: str
    kind: str
    verdict: str
    exit_code: int | None
    live_calls: int
    one_pass_calls: int
    seconds: float
    reason: str
    folder: str | None

    @property
    def is_wrong(self):
        """A harmless change was held, or a harmful one passed."""
        has_passed = self.exit_code == 0
        return has_passed if self.kind == "harmful" else self.kind == "harmless" and not has_passed

    @property
    def passes(self):
        """Its live model calls, as a multiple of one pass of one side."""
        return self.live_calls / self.one_pass_calls


def copy_files(agent, suite, folder):
    owners = dict.fromkeys([SERVED.get(agent, agent), agent])
    layers = [FILES / owner / part for owner in owners for part in ("repository", suite)]
    for layer in filter(Path.exists, [FILES / "common", *layers]):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(layer, folder, ignore=ignore, dirs_exist_ok=True)


class Repository:
    """A developer's folder and shell."""

    def __init__(self, folder, samecase):
        self.folder = folder
        self.environment = {
            "PATH": f"{samecase.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder.parent),  # Nobody's own settings of git apply.
            "PYTHONPATH": str(folder / "src"),  # As after `pip install -e .`
            "OPENBLAS_NUM_THREADS": "1",
        }

    def run(self, *command, model=None):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | (model.environment if model else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=LONGEST_COMMAND_SECONDS,
        )

    def must_run(self, *command, model=None):
        done = self.run(*command, model=model)
        if done.returncode:
            raise RuntimeError(f"{command} failed in {self.folder}:\n{done.stdout}{done.stderr}")

    def commit(self, subject):
        author = ("-c", "user.name=Mei", "-c", "user.email=mei@example.com")
        self.must_run("git", "add", "--all")
        self.must_run("git", *author, "commit", "--message", subject)

    @property
    def has_index(self):
        return (self.folder / BUILD[-1]).exists()

    def build(self):
        if self.has_index:
            self.must_run(*BUILD)


class Benchmark:
    """Works in `folder`. With `keeps`, each cell's repository and JSON stay there."""

    def __init__(self, samecase, folder, *, keeps=False):
        self.samecase, self.folder, self.keeps = samecase.absolute(), folder.resolve(), keeps
        schema = json.loads(subprocess.check_output([self.samecase, "schema"]))
        self.knows_build = "build" in schema["properties"]
        self.one_pass_calls = {}

    def prepare(self, agent, suite):
        """Makes the main branch, which each cell copies, and counts the calls of one pass."""
        main = Repository(self.folder / f"{agent}-{suite}" / "shop", self.samecase)
        copy_files(agent, suite, main.folder)
        main.must_run("git", "init", "--initial-branch=main", "--template=")
        main.commit("Add the agent")
        main.build()
        if suite == "init":
            task = ("/chat", "--start", START) if agent in SERVED else ("shop.agent:answer",)
            with Model(SERVED.get(agent, agent)) as model:
                options = ("--task", *task, "--cases", "requests.jsonl")
                main.must_run(self.samecase, "init", *options, model=model)
        if main.has_index and self.knows_build:
            Edit("samecase.toml", f"\n[build]\ncommand = {json.dumps(BUILD)}\n").apply(main.folder)
        if main.run("git", "status", "--porcelain").stdout:
            main.commit("Set up samecase")
        with Model(SERVED.get(agent, agent), makes_mistakes=False) as model:
            main.must_run(self.samecase, "run", model=model)
        self.one_pass_calls[agent, suite] = model.calls
        main.must_run("git", "clean", "-dfx")

    def measure(self, agent, suite, name):
        change, folder = CHANGES[name], self.folder / f"{agent}-{suite}-{name}"
        branch = Repository(folder / "shop", self.samecase)
        shutil.copytree(self.folder / f"{agent}-{suite}" / "shop", branch.folder)
        branch.must_run("git", "switch", "--create", name)
        change.apply(agent, branch.folder)
        branch.commit(name)
        branch.build()
        with Model(SERVED.get(agent, agent)) as model:
            started = time.perf_counter()
            exit_code, result = self.check(branch, model)
            seconds = round(time.perf_counter() - started, 2)
        if self.keeps:
            text = json.dumps(result, indent=2, ensure_ascii=False)
            (folder / "check.json").write_text(text, "utf-8")
        else:
            shutil.rmtree(folder)
        return Cell(
            agent=agent,
            suite=suite,
            change=name,
            kind=change.kind_in(suite),
            verdict=result.get("verdict", "error"),
            exit_code=exit_code,
            live_calls=model.calls,
            one_pass_calls=self.one_pass_calls[agent, suite],
            seconds=seconds,
            reason=first_reason(result),
            folder=str(folder) if self.keeps else None,
        )

    def check(self, branch, model):
        try:
            done = branch.run(self.samecase, "check", "--json", model=model)
        except subprocess.TimeoutExpired:
            return None, {"error": f"The check took over {LONGEST_COMMAND_SECONDS} seconds."}
        return done.returncode, json.loads(done.stdout) if done.stdout else {"error": done.stderr}


def first_reason(result):
    if "error" in result:
        return result["error"]
    if result["verdict"] == "pass":
        return ""
    causes = (rule for rule in result["rules"] if rule["verdict"] == result["verdict"])
    return next((f"{rule['rule']}: {rule['reason']}" for rule in causes), "")


def of_kind(kind, cells):
    return [cell for cell in cells if cell.kind == kind]


def share_wrong(cells):
    wrong = sum(cell.is_wrong for cell in cells)
    return f"{wrong} of {len(cells)} ({wrong / len(cells):.0%})" if cells else ""


def cost(cells):
    passes = [cell.passes for cell in cells]
    return f"{median(passes):.1f}, {max(passes):.1f}" if cells else ""


def print_table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def grouped(cells, key):
    names = dict.fromkeys(getattr(cell, key) for cell in cells)
    return {name: [cell for cell in cells if getattr(cell, key) == name] for name in names}


def print_report(cells):
    print("\nModel calls are the median and the worst, as multiples of one pass of one side.")
    rows = []
    for name, own in ({"All": cells} | grouped(cells, "suite") | grouped(cells, "agent")).items():
        harmless, harmful = of_kind("harmless", own), of_kind("harmful", own)
        rows.append(
            [name, share_wrong(harmless), cost(harmless), share_wrong(harmful), cost(harmful)]
        )
    print_table(["Cells", "Harmless held", "Model calls", "Harmful passed", "Model calls"], rows)
    for kind, wrong in (("harmless", "Held"), ("harmful", "Passed")):
        rows = []
        for name, own in grouped(of_kind(kind, cells), "change").items():
            where = ", ".join(f"{cell.agent}/{cell.suite}" for cell in own if cell.is_wrong)
            rows.append([name, share_wrong(own), cost(own), where])
        print_table([f"{kind.capitalize()} change", wrong, "Model calls", "Where"], rows)
    print()
    for kind, own in grouped(cells, "kind").items():
        verdicts = Counter(cell.verdict for cell in own).most_common()
        label = "Reworded free text, counted apart" if kind == "reworded" else kind.capitalize()
        print(f"{label}: {', '.join(f'{count} {verdict}' for verdict, count in verdicts)}.")


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--samecase", type=Path, default=SAMECASE, metavar="PATH", help="the command to measure")
    add("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    add("--suites", nargs="+", choices=SUITES, default=SUITES)
    add("--changes", nargs="+", choices=CHANGES, default=list(CHANGES), metavar="CHANGE")
    add("--kind", choices=("harmless", "harmful"), help="only the changes of this kind")
    add("--jobs", type=int, default=1, help="cells to run at once")
    add("--out", type=Path, metavar="FILE", help="write each cell here, as JSON Lines")
    add("--keep", type=Path, metavar="DIR", help="keep the cells' repositories in this new folder")
    options = parser.parse_args()
    if not options.samecase.is_file():
        parser.error(f"--samecase: {options.samecase} is not a file.")
    if options.keep and options.keep.exists():
        parser.error(f"--keep: {options.keep} exists already. Name a new folder.")
    if not selected_cells(options):
        parser.error("None of these changes is for these agents and suites.")
    return options


def selected_cells(options):
    return [
        (agent, suite, name)
        for name, change in CHANGES.items()
        if name in options.changes and options.kind in (None, change.kind)
        for agent in AGENTS
        for suite in SUITES
        if agent in options.agents and suite in options.suites and change.fits(agent, suite)
    ]


def main():
    options, started = parse_options(), time.perf_counter()
    selected, cells = selected_cells(options), []
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(TemporaryDirectory()))
        out = stack.enter_context(Path(options.out or os.devnull).open("w", encoding="utf-8"))
        benchmark = Benchmark(options.samecase, folder, keeps=bool(options.keep))
        pool = ThreadPoolExecutor(options.jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        mains = dict.fromkeys((agent, suite) for agent, suite, _ in selected)
        list(pool.map(lambda main: benchmark.prepare(*main), mains))
        for cell in pool.map(lambda names: benchmark.measure(*names), selected):
            cells.append(cell)
            print(json.dumps(asdict(cell), ensure_ascii=False), file=out, flush=True)
            progress = f"{len(cells)}/{len(selected)} {cell.agent}/{cell.suite} {cell.change}"
            print(f"{progress}: {cell.verdict}{', WRONG' * cell.is_wrong}", file=sys.stderr)
    if benchmark.knows_build:
        print("The suites of the agent with an index have [build] on main.")
    else:
        print("This samecase does not know [build], so no suite has it.")
    print_report(cells)
    wall, cpu = time.perf_counter() - started, sum(os.times()[:4])
    print(f"\n{len(cells)} cells took {wall:.0f} s of wall time, and {cpu:.0f} s of CPU.")


if __name__ == "__main__":
    main()
