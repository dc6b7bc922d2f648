"""What `estimate_value` and `compare_policies` return."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, astuple, dataclass
from typing import Any

from bisim_gym._utils.text import display_text, format_number, format_table, wrap_text
from bisim_gym.ope.diagnostics import AssumptionTest
from bisim_gym.ope.estimators.result import AsymptoticEstimate


@dataclass(frozen=True)
class Interval:
    """A point estimate between finite-sample limits. It is None if no estimator applies."""

    estimate: float | None
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class ValueEstimate:
    """A policy's value and its gain over the baseline. Printing it gives a short report.

    Attributes:
        value: The expected discounted return.
        gain: `value` minus the baseline's.
        delta: The four limits hold together with probability 1 − `delta`, at any amount of data.
        estimators: The standard estimators' estimates of the value, with asymptotic intervals.
        reason: What withheld a bound or left it loose; empty if nothing did.
        assumptions: What the limits rest on.
        assumption_tests: The tests of those assumptions.
    """

    value: Interval
    gain: Interval
    delta: float
    estimators: Mapping[str, AsymptoticEstimate]
    reason: str
    assumptions: tuple[str, ...]
    assumption_tests: tuple[AssumptionTest, ...]

    @property
    def verdict(self) -> str:
        """What the limits prove, relative to the baseline: "better", "worse" or "undecided"."""
        return "better" if self.gain.low > 0 else "worse" if self.gain.high < 0 else "undecided"

    def summary(self) -> dict[str, Any]:
        """Return every attribute as JSON values."""
        return {"verdict": self.verdict, **asdict(self)}

    _repr_pretty_ = display_text

    def __str__(self) -> str:
        rows = [("", "estimate", "low", "high"), ("value", *_format_interval(self.value))]
        lines = [
            f"Against the baseline: {self.verdict}",
            *wrap_text(self.reason),
            _describe_level(self.delta),
            format_table([*rows, ("gain", *_format_interval(self.gain))]),
        ]
        estimates = [
            (name, *map(format_number, astuple(each)[:3]), f"{each.effective_sample_size:,.0f}")
            for name, each in self.estimators.items()
            if each.estimate is not None
        ]
        if estimates:
            lines.append("\nEstimates of the value, with asymptotic intervals (no guarantee):")
            lines.append(format_table([(*rows[0], "effective samples"), *estimates]))
        for reason in dict.fromkeys(
            each.reason for each in self.estimators.values() if each.reason
        ):
            names = ", ".join(
                name for name, each in self.estimators.items() if each.reason == reason
            )
            lines += wrap_text(f"No estimate ({names}). {reason}", "- ")
        return "\n".join(lines + _format_assumptions(self.assumptions))

    def __repr__(self) -> str:
        value, gain = (f"[{each.low:.4g}, {each.high:.4g}]" for each in (self.value, self.gain))
        return f"<ValueEstimate: value in {value}, gain in {gain}>"


@dataclass(frozen=True, eq=False)
class PolicyComparison(Mapping[str, ValueEstimate]):
    """A mapping from names to `ValueEstimate`s, whose limits all hold at once."""

    estimates: Mapping[str, ValueEstimate]

    @property
    def best(self) -> str | None:
        """The name with the highest proven gain; None if no gain is proven positive."""
        name = max(self, key=lambda name: self[name].gain.low)
        return name if self[name].gain.low > 0 else None

    def summary(self) -> dict[str, Any]:
        """Return `best` and each estimate as JSON values."""
        return {"best": self.best, "policies": {name: self[name].summary() for name in self}}

    def __getitem__(self, name: str) -> ValueEstimate:
        return self.estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    _repr_pretty_ = display_text

    def __str__(self) -> str:
        header = ("policy", "value", "low", "high", "gain", "low", "high", "verdict")
        rows = [
            (name, *_format_interval(each.value), *_format_interval(each.gain), each.verdict)
            for name, each in self.items()
        ]
        first = next(iter(self.values()))
        lines = [
            "No gain is proven." if self.best is None else f"Highest proven gain: {self.best}",
            _describe_level(first.delta),
            format_table([header, *rows]),
        ]
        for reason in dict.fromkeys(each.reason for each in self.values()):
            lines += wrap_text(reason)
        return "\n".join(lines + _format_assumptions(first.assumptions))


def _describe_level(delta: float) -> str:
    return f"Limits that hold together with probability {1 - delta:.10g}:"


def _format_interval(interval: Interval) -> list[str]:
    return list(map(format_number, astuple(interval)))


def _format_assumptions(assumptions: tuple[str, ...]) -> list[str]:
    lines = [line for assumption in assumptions for line in wrap_text(assumption, "- ")]
    return ["\nAssuming that:", *lines] if lines else []
