"""The tests of one log's assumptions, as `check_assumptions` returns them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from bisim_gym._utils.text import display_text, format_number, format_table, wrap_text
from bisim_gym.ope.diagnostics import AssumptionTest


@dataclass(frozen=True)
class AssumptionReport:
    """Every test that applies to a log. Iterate over it, or index it by a test's name."""

    tests: tuple[AssumptionTest, ...]

    @property
    def failures(self) -> tuple[AssumptionTest, ...]:
        """The tests that withhold a guarantee."""
        return tuple(test for test in self.tests if test.failed)

    def summary(self) -> dict[str, Any]:
        """Return the tests as JSON values."""
        return {"assumption_tests": [asdict(test) for test in self.tests]}

    def __iter__(self) -> Iterator[AssumptionTest]:
        return iter(self.tests)

    def __len__(self) -> int:
        return len(self.tests)

    def __contains__(self, name: object) -> bool:
        return any(name in (test, test.name) for test in self.tests)

    def __getitem__(self, name: str) -> AssumptionTest:
        return {test.name: test for test in self.tests}[name]

    _repr_pretty_ = display_text

    def __str__(self) -> str:
        rows = [
            (test.name, test.verdict, format_number(test.statistic), format_number(test.threshold))
            for test in self.tests
        ]
        lines = [format_table([("test", "verdict", "statistic", "threshold"), *rows])]
        for test in self.tests:
            lines += wrap_text(test.message, f"{test.name}: ")
        return "\n".join(lines)
