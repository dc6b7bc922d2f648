"""All tests of one log, which bounds they rule out, and the assumptions in words."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from bisim_gym._utils.validation import require_memory
from bisim_gym.data.alignment import align_log
from bisim_gym.data.log import Log, Summary, count_chunk
from bisim_gym.data.setting import Setting
from bisim_gym.ope.assumptions import declarations
from bisim_gym.ope.assumptions.bins import run_bin_test
from bisim_gym.ope.assumptions.gaps import run_gap_test
from bisim_gym.ope.assumptions.history import run_history_tests
from bisim_gym.ope.assumptions.sample import sample_chunk
from bisim_gym.ope.diagnostics import AssumptionTest

# What the tests read. A caller that scans the log anyway prefetches these in the same pass.
SUMMARIES: tuple[Summary[Any], ...] = (
    count_chunk,
    sample_chunk,
    declarations.collect_seeds,
    declarations.count_flagged_truncations,
    declarations.collect_return_extremes,
    declarations.collect_propensities,
    declarations.collect_inverse_propensities,
)
# A failure of one of these rules out the bounds that rest on it, and no others.
OPTIONAL_TESTS = ("gaps", "initial")
MARKOV_TESTS = ("markov", "propensities", "baseline_memory")
PAIR_BYTES = 400  # the peak memory of the tests and of the bounds that follow them


@dataclass(frozen=True)
class AssumptionResults:
    """The tests that apply to one log."""

    tests: tuple[AssumptionTest, ...]

    def get_failure(self, name: str) -> AssumptionTest | None:
        return next((test for test in self.tests if test.name == name and test.failed), None)

    def find_violation(self, ignored: Collection[str] = OPTIONAL_TESTS) -> AssumptionTest | None:
        """Return the first failed test whose name is not in `ignored`."""
        return next((test for test in self.tests if test.failed and test.name not in ignored), None)

    @property
    def overridden(self) -> list[AssumptionTest]:
        return [test for test in self.tests if test.verdict == "overridden"]


def run_assumption_tests(log: Log) -> AssumptionResults:
    """Return every test that applies to `log`. The result is cached with it."""
    return align_log(log).get_cached(_run_all_tests)


def _run_all_tests(log: Log) -> AssumptionResults:
    require_memory(
        f"Testing and bounding {log.n_states:,} states × {log.n_actions:,} actions",
        PAIR_BYTES * log.n_states * log.n_actions,
        "Check that no state or action column is an identifier, or merge states.",
    )
    log.scan([], SUMMARIES)
    history_tests = log.get_cached(run_history_tests, is_shared=True)
    tests = [
        *declarations.run_declaration_tests(log),
        *history_tests,
        run_gap_test(log),
        run_bin_test(log),
    ]
    return AssumptionResults(tuple(filter(None, tests)))


def starts_from_evaluated_distribution(log: Log) -> bool:
    """Whether the logged episodes are known to begin as the evaluated ones do."""
    if log.setting.initial is None:
        return True
    is_refuted = run_assumption_tests(log).get_failure("initial")
    return bool(log.setting.starts_from_initial and not is_refuted)


def list_schema_assumptions(setting: Setting) -> list[str]:
    """Return what a bound rests on if it divides δ among members that were read from the log."""
    nouns = ["state"] * setting.has_unseen_states + ["action"] * setting.has_unseen_actions
    return [f"the data show every {' and '.join(nouns)}"] if nouns else []


def list_fallback_assumptions(setting: Setting) -> list[str]:
    """Return what a trained policy's direct bound rests on in states outside the schema."""
    baseline = setting.baseline if setting.has_unseen_states and setting.is_on_policy else None
    if baseline is None or (baseline == baseline[0]).all():  # Any fallback, or ours, is covered.
        return []
    return ["the baseline is kept in every state that the data do not show"]


def list_assumptions(log: Log, *, is_markov: bool = True) -> list[str]:
    """Return what a guarantee on `log` rests on. Each line completes "assuming that"."""
    setting = log.setting

    def describe(text: str, keyword: str) -> str:
        is_measured = setting.sources.get(keyword) == "measured"
        return f"{text} (measured from the model)" if is_measured else text

    lines = [f"the discount is {log.discount:g}"]
    if is_markov:
        states = (
            "the states behind the blocks"
            if log.schema.holds_blocks
            else f"{log.n_states:,} states"
        )
        lines = [f"the system is Markov in {states}, at discount {log.discount:g}"]
    if setting.horizon == 1:
        lines = []  # One step has no history and no later reward.
    lines += [
        f"assume_markov=True holds, though the test {test.name!r} failed (z = {test.statistic:.1f})"
        for test in run_assumption_tests(log).overridden
    ]
    lines.append(
        "any unlogged variable that influenced both an action and its outcome was drawn afresh at "
        "each step, and changed the odds of each action by a factor of at most "
        f"{setting.odds_ratio:g}"
        if setting.is_confounded
        else "nothing unlogged influenced both an action and its outcome"
    )
    lines.append(
        "no step was dropped because of its outcome, and nothing declared was fitted to the log"
    )
    if log.schema.layout.state.has_bins and is_markov and not log.schema.holds_blocks:
        lines.append("the logged action depended on the binned columns through their bins alone")
    if horizon := setting.finite_horizon:
        ignored = ": earlier truncations are ignored" * (declarations.count_truncations(log) > 0)
        lines.append(f"the task ends after step {horizon}{ignored}")
    elif setting.horizon is not None or declarations.count_truncations(log):
        lines.append("the task has no time limit: the truncation of episodes is ignored")
    if setting.is_relabeled:
        lines.append("the given mean rewards define the task, in place of the logged ones")
    elif setting.rewards is not None:
        lines.append("the given mean rewards are true")
    for keyword, noun in (("reward_range", "reward"), ("return_range", "return")):
        if bounds := getattr(setting, keyword):
            lines.append(describe(f"every {noun} lies in [{bounds[0]:g}, {bounds[1]:g}]", keyword))
    if setting.abstraction and setting.abstraction.action_labels is not None:
        lines.append("any gaps of the abstraction hold between actions with equal action_labels")
    if setting.action_mask is not None:
        lines.append(describe("the baseline takes no action that action_mask masks", "action_mask"))
    if not setting.may_terminate:
        lines.append(describe("episodes cannot terminate", "can_terminate"))
    return lines
