"""A suite's rules as tests: `pytest samecase.toml`.

Every pytest run loads this file, so it imports nothing more until a suite is asked for.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from samecase.errors import UsageError

if TYPE_CHECKING:
    from samecase.gate import Decision

_AWAITS_REVIEW = ("samecase", "review")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("samecase").addoption(
        "--samecase-locked", action="store_true", help="As `samecase check --locked`."
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith("samecase.toml"):
        return None
    # A check costs money, so it never runs unasked. `isinitpath` misses `pytest . samecase.toml`.
    here = parent.config.invocation_params.dir
    named = ((here / argument.partition("::")[0]).resolve() for argument in parent.config.args)
    return SuiteTests.from_parent(parent, path=file_path) if file_path.resolve() in named else None


def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    if report.when == "call" and report.failed and _AWAITS_REVIEW in report.user_properties:
        return "review", "R", "REVIEW"
    return None


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    for report in terminalreporter.stats.get("review", ()):
        terminalreporter.write_line(f"REVIEW {report.nodeid} - {report.longrepr}", yellow=True)


class RuleVerdict(NamedTuple):
    """Of one rule, over all its slices."""

    verdict: str
    message: str
    """For a pass, the warning if there is one."""


class SuiteTests(pytest.File):
    def collect(self) -> Iterator["RuleTest"]:
        from samecase.suite import LoadedSuite

        try:
            suite = LoadedSuite(self.path)
            tables = suite.evaluators.tables
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        ruled = {rule.metric for rule in suite.file.rules.values()}
        unruled = (name for name in tables if name not in ruled)
        self._rules = list(dict.fromkeys([*suite.file.rules, *unruled]))
        if not self._rules:
            raise self.CollectError(f"{self.path} has no rule or evaluator. Add one.")
        for judge, variable in suite.evaluators.absent_judges.items():
            self.warn(pytest.PytestWarning(f"Without {variable}, the judge {judge} is left out."))
        for name in self._rules:
            yield RuleTest.from_parent(self, name=name)

    @cached_property
    def outcomes(self) -> dict[str, RuleVerdict]:
        worker = getattr(self.config, "workerinput", None)
        return self._shared(worker) if worker else self._check()

    def _check(self) -> dict[str, RuleVerdict]:
        from traceback import format_exc

        from samecase.api import Suite
        from samecase.report.text import printable

        try:
            decision = Suite(self.path).check(locked=self.config.getoption("samecase_locked"))
        except Exception as error:  # Raised, it would have each rule pay for a check of its own.
            message = str(error) if isinstance(error, UsageError) else format_exc()
            return self._invalid(printable(message))
        return {name: self._outcome(decision, name) for name in self._rules}

    def _shared(self, worker: dict[str, Any]) -> dict[str, RuleVerdict]:
        """Under xdist, the first worker checks and the others read its outcomes."""
        from tempfile import gettempdir

        from filelock import FileLock

        from samecase.content import digest

        own = self.config.getoption("basetemp")
        folder = Path(own).parent if own else Path(gettempdir())
        file = folder / f"samecase-{digest([worker['testrunuid'], str(self.path)])}.json"
        with FileLock(f"{file}.lock"):
            if not file.exists():
                file.write_text(json.dumps(self._invalid("The worker that ran the check crashed.")))
                file.write_text(json.dumps(self._check()))
            return {name: RuleVerdict(*each) for name, each in json.loads(file.read_text()).items()}

    def _invalid(self, message: str) -> dict[str, RuleVerdict]:
        return dict.fromkeys(self._rules, RuleVerdict("invalid", message))

    def _outcome(self, decision: "Decision", name: str) -> RuleVerdict:
        from samecase.model import Verdict
        from samecase.report.comparisons import rule_name
        from samecase.report.text import command, printable

        # The first test also takes the guards, and any rule that collecting could not know of.
        results = [
            rule
            for rule in decision.rules
            if name == (rule.rule if rule.rule in self._rules else self._rules[0])
        ]
        verdict = Verdict.worst(rule.verdict for rule in results)
        loud = [r for r in results if r.verdict is not Verdict.PASS or r.warning or r.overridden]
        loud.sort(key=lambda rule: rule.verdict.rank)
        lines = [f"{r.label} {rule_name(r)}: {r.reason}" for r in loud]
        if verdict is not Verdict.PASS:
            cases = [id for rule in loud for id in rule.cases]
            show = ["show", decision.candidate.run, *cases[:1]]
            first, *rest = ["review"] if verdict is Verdict.REVIEW else show
            lines.append(command(first, "--suite", str(self.path), *rest))
        return RuleVerdict(verdict.value, printable("\n".join(lines)))


class RuleTest(pytest.Item):
    """Block fails, invalid is an error, and review has a status of its own that fails the run."""

    @property
    def _outcome(self) -> RuleVerdict:
        assert isinstance(self.parent, SuiteTests)
        return self.parent.outcomes[self.name]

    def setup(self) -> None:
        if self._outcome.verdict == "invalid":  # To pytest, a failure in here is an error.
            pytest.fail(self._outcome.message, pytrace=False)

    def runtest(self) -> None:
        verdict, message = self._outcome
        if verdict == "review":
            self.user_properties.append(_AWAITS_REVIEW)
        if verdict != "pass":
            pytest.fail(message, pytrace=False)
        if message:
            self.warn(pytest.PytestWarning(message))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"rule {self.name}"
