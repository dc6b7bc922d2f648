"""A smoothed empirical model, for tuning policies and bets. No bound rests on it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bisim_gym._utils.arrays import Bools, Floats, Ints, sum_by_group
from bisim_gym.data.counts import Counts
from bisim_gym.mdp.chains import solve_chain_values
from bisim_gym.ope.advantages import AdvantagePrior, fit_advantage_prior
from bisim_gym.ope.aggregation import AggregatedStatistics, StateAggregation

STATE_PRIOR_COUNT = 0.5  # pseudo-samples of each state, which follow the log's average step
MAX_DISCOUNT = 1 - 1e-5  # An empirical model may loop where the true one terminates.
DENSE_STATES = 150


@dataclass(frozen=True, eq=False)
class PolicyEstimate:
    """A policy's values and discounted state occupancy in a `SmoothedModel`."""

    policy: Floats  # (Z, A)
    values: Floats  # (Z + 1,), with termination's 0 last
    occupancy: Floats  # (Z,)
    value: float
    cell_probabilities: Floats  # of each cell of the counts, given its state


@dataclass(frozen=True, eq=False)
class SmoothedModel:
    """Each pair's row is shrunk to its state's by the `prior`, and that to the log's.

    Attributes:
        statistics: The training counts, with rewards of positive sign.
        may_sample_start: Whether the logged episodes begin from a known start distribution.
        prior: The mean advantages, and the number of pseudo-samples that they are worth.
    """

    statistics: AggregatedStatistics
    may_sample_start: bool
    prior: AdvantagePrior

    @classmethod
    def fit(cls, statistics: AggregatedStatistics) -> SmoothedModel:
        """Fit the prior to the advantages of the behavior policy."""
        counts, setting = statistics.action_counts, statistics.aggregation.setting
        # A start weighs as much as a whole discounted episode, so long episodes have too few.
        is_short = (
            counts.visits.sum() * (1 - statistics.aggregation.discount) <= counts.first.sum() / 2
        )
        model = cls(
            statistics,
            bool(setting.starts_from_initial and is_short),
            AdvantagePrior(0 * counts.mean_rewards, 1),
        )
        targets = model.compute_targets(model.evaluate_policy(model.behavior).values)
        fitted = replace(model, prior=fit_advantage_prior(counts, targets, model.behavior))
        vars(fitted).update(vars(model) | vars(fitted))  # No value cached so far uses the prior.
        return fitted

    @property
    def aggregation(self) -> StateAggregation:
        return self.statistics.aggregation

    @property
    def counts(self) -> Counts:
        return self.statistics.action_counts

    @cached_property
    def cell_states(self) -> Ints:
        return self.counts.rows // self.counts.n_actions

    @cached_property
    def state_visits(self) -> Floats:
        return np.asarray(self.counts.visits.sum(axis=1), np.float64)

    @cached_property
    def is_listed(self) -> Bools:
        """The states that the schema lists whatever the test set shows; shape (Z,).

        No choice may depend on how many others it lists. docs/joint-bound.md has the reason.
        """
        return np.asarray(self._is_reached | self.aggregation.setting.schema.has_fixed_states)

    @cached_property
    def known_start(self) -> Floats | None:
        """The start distribution, unless the logged starts are to stand in for it.

        They balance the bets better: each start adds to the samples of the state that it weighs.
        """
        initial = self.aggregation.initial
        is_spread = initial is not None and np.count_nonzero(initial) > 1
        return None if self.may_sample_start and is_spread else initial

    @cached_property
    def start(self) -> Floats:
        """`known_start`, or the frequencies of the logged starts."""
        if self.known_start is not None:
            return self.known_start
        first = self.counts.first + 1e-9 * self.state_visits
        return np.asarray(first / first.sum())

    @cached_property
    def has_known_behavior(self) -> bool:
        """Whether a known table over blocks drew the logged actions."""
        setting = self.aggregation.setting
        is_known = setting.baseline is not None and setting.is_on_policy
        return bool(is_known and self.aggregation.has_uniform_baseline.all())

    @cached_property
    def behavior(self) -> Floats:
        """The behavior policy, or its estimate; shape (Z, A)."""
        if self.has_known_behavior and (baseline := self.aggregation.setting.baseline) is not None:
            return baseline[self.aggregation.representatives]
        # Rows are shrunk to the overall frequencies, as far as Pearson's χ² finds them alike.
        visits, totals = self.counts.visits, self.state_visits[:, None]
        is_listed = visits.any(axis=0) | self.aggregation.setting.schema.actions.is_closed
        overall = (visits.sum(axis=0) + 0.5 * is_listed) / (totals.sum() + 0.5 * is_listed.sum())
        freedom = np.count_nonzero(totals) * (is_listed.sum() - 1)
        chi_square = ((visits - totals * overall) ** 2 / (totals * overall).clip(1e-9)).sum()
        excess = max(chi_square - freedom, freedom**0.5, 1)
        weight = max(totals.sum() * (is_listed.sum() - 1) / excess - 1, 0.5)
        return np.asarray((visits + weight * overall) / (totals + weight))

    @cached_property
    def pair_visits(self) -> Floats:
        """The expected sample count of each pair, shape (Z·A,)."""
        return np.asarray(
            ((self.state_visits + STATE_PRIOR_COUNT)[:, None] * self.behavior).ravel()
        )

    @cached_property
    def baseline_estimate(self) -> PolicyEstimate:
        """That of the known baseline in one member of each block, or else of `behavior`."""
        baseline = self.aggregation.setting.baseline
        rows = self.behavior if baseline is None else baseline[self.aggregation.representatives]
        return self.evaluate_policy(rows)

    def smooth_occupancy(self, estimate: PolicyEstimate) -> Floats:
        """Return the occupancy, with the weight of each state's pseudo-samples added."""
        sample_weight = estimate.occupancy.sum() / self.state_visits.sum()
        return np.asarray(estimate.occupancy + STATE_PRIOR_COUNT * sample_weight)

    def evaluate_policy(self, policy: Floats) -> PolicyEstimate:
        """Evaluate a (Z, A) `policy`. An unspecified row acts as the log does on average."""
        counts, size = self.counts, self.counts.n_states
        sample_weights = policy / (counts.visits + self.prior.weight)
        prior_weights = sample_weights * self.prior.weight
        pooled = prior_weights.sum(axis=1) / (self.state_visits + STATE_PRIOR_COUNT)
        probabilities = (sample_weights + pooled[:, None]).ravel()[
            counts.rows
        ] * counts.cells.visits
        remainder = 1 - sum_by_group(self.cell_states, probabilities, size)
        # The last state of the chain stands for the log's average step.
        rewards = sum_by_group(self.cell_states, probabilities * counts.cells.means, size)
        rewards += (prior_weights * self.prior.means).sum(axis=1) + remainder * self._mean_reward
        reached, (entries, template) = self._is_reached, self._chain_pattern
        masses = np.concatenate(
            [probabilities, remainder[reached], self._mean_successors[:-1][reached]]
        )
        data = sum_by_group(entries, masses, template.nnz + 1)[:-1]
        discount = min(self.aggregation.discount, MAX_DISCOUNT)
        forward: sparse.csr_array | Floats
        backward: sparse.csr_array | Floats
        if template.shape[0] <= DENSE_STATES:
            forward = np.zeros(template.shape)
            forward[template.coords] = data
            backward = forward.T
        else:
            forward = sparse.csr_array((data, template.coords), shape=template.shape)
            backward = sparse.csr_array(forward.T)
        solution = solve_chain_values(
            forward, np.append(rewards[reached], self._mean_reward), discount
        )
        flows = solve_chain_values(backward, np.append(self.start[reached], 0), discount)
        values, occupancy = rewards + discount * solution[-1], np.zeros(size)
        values[reached], occupancy[reached] = solution[:-1], np.maximum(flows[:-1], 0)
        values = np.append(np.clip(values, *self.aggregation.value_range), 0)
        value = float(self.start @ values[:-1])
        return PolicyEstimate(policy, values, occupancy, value, probabilities)

    def compute_targets(self, values: Floats) -> Floats:
        """Return the mean of r + γV(s′) in each cell."""
        return self.counts.cells.means + self.aggregation.discount * values[self.counts.successors]

    @cached_property
    def _mean_reward(self) -> float:
        return float(np.average(self.counts.cells.means, weights=self.counts.cells.visits))

    @cached_property
    def _mean_successors(self) -> Floats:
        counts = self.counts
        entries = sum_by_group(counts.successors, counts.cells.visits, counts.n_states + 1)
        return np.asarray(entries / entries.sum())

    @cached_property
    def _is_reached(self) -> Bools:
        """The states of the chain. Any other is never entered, and takes the average step."""
        is_entered = (self._mean_successors[:-1] > 0) | (self.start > 0)
        return np.asarray(is_entered | (self.state_visits > 0))

    @cached_property
    def _chain_pattern(self) -> tuple[Ints, sparse.coo_array]:
        """The chain's entry for each mass in `evaluate_policy`; one past the last terminates."""
        indices, successors = np.cumsum(self._is_reached) - 1, self.counts.successors
        size, terminates = int(indices[-1]) + 1, successors == self.counts.n_states
        states, width = np.arange(size), size + 1
        cell_keys = indices[self.cell_states] * width + indices.take(successors, mode="clip")
        keys = [
            np.where(terminates, width**2, cell_keys),
            states * width + size,
            size * width + states,
        ]
        distinct, entries = np.unique(np.concatenate([*keys, [width**2]]), return_inverse=True)
        coordinates = np.divmod(distinct[:-1], width)
        template = sparse.coo_array((np.ones(len(distinct) - 1), coordinates), shape=(width, width))
        return entries[:-1], template
