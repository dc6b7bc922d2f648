"""Everything that a report shows, as data. The template adds only wording and layout."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from bisim_gym.ope.assumptions.results import AssumptionResults
from bisim_gym.ope.diagnostics import AssumptionTest
from bisim_gym.spi.report.comparison import compare_with_baseline
from bisim_gym.spi.report.gain import GainView, build_gain_view, get_number
from bisim_gym.spi.report.labels import Labels
from bisim_gym.spi.report.states import StateRow, StatesView, build_policy_rows, build_states_view

if TYPE_CHECKING:
    from bisim_gym.spi.decision import Decision

type Outcome = Literal["proven_gain", "bounded_loss", "no_guarantee", "kept"]

VERDICT_ORDER = ("failed", "overridden", "untestable", "passed")


@dataclass(frozen=True, eq=False)
class ReportView:
    """The input of the template.

    Attributes:
        decision: The decision.
        labels: The text for its states and actions.
        outcome: Which claim the decision makes.
        gain: None if the decision has neither a bound nor an estimate.
        states: None if the decision has no `coverage`.
        policy_rows: The first rows of the policy, in that case alone.
        tests: The assumption tests, the failed ones first.
        violation: A failed test that more data of the same kind would not resolve.
        figures: The decision's figures as JSON values, without those that are None.
    """

    decision: Decision
    labels: Labels
    outcome: Outcome
    gain: GainView | None
    states: StatesView | None
    policy_rows: list[StateRow]
    tests: list[AssumptionTest]
    violation: AssumptionTest | None
    figures: dict[str, object]


def build_view(decision: Decision) -> ReportView:
    # JSON values, so that a saved decision gives the same page.
    figures = {k: value for k, value in decision.summary()["figures"].items() if value is not None}
    labels, states, policy_rows = Labels.from_decision(decision), None, []
    if coverage := decision.coverage:
        comparison = compare_with_baseline(coverage, decision.policy, improved=decision.improved)
        states = build_states_view(comparison, labels)
    elif decision.policy is not None:
        policy_rows = build_policy_rows(decision.policy, labels)
    outcome = _classify_outcome(decision)
    bound = get_number(figures, "best_bound") if outcome == "kept" else decision.gain_bound
    if decision.delta is None:
        bound = None
    tests = tuple(decision.assumption_tests)
    return ReportView(
        decision,
        labels,
        outcome,
        build_gain_view(bound, figures),
        states,
        policy_rows,
        sorted(tests, key=lambda test: VERDICT_ORDER.index(test.verdict)),
        AssumptionResults(tests).find_violation(),
        figures,
    )


def _classify_outcome(decision: Decision) -> Outcome:
    if not decision.improved:
        return "kept"
    if decision.gain_bound is None or decision.delta is None:
        return "no_guarantee"
    return "proven_gain" if decision.gain_bound > 0 else "bounded_loss"
