"""Tuning the joint bound on the training set: how much to bet, and how wide the bound will be.

Every choice here affects the width of the bound. Only `origins` matter to its validity.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym.ope.joint.confounding import ConfoundingPenalty
from bisim_gym.ope.joint.noise import estimate_imbalances, estimate_variances
from bisim_gym.ope.joint.terms import Grouping, Term
from bisim_gym.ope.smoothed_model import SmoothedModel

MAX_LOAD = 0.99  # The most that the bets on one sample can lose, as a fraction of wealth.
TYPICAL_LOAD = 0.8  # up to which spare capacity is spent on a lower origin
MAX_SPREAD = 1.5  # of the mixture around a bet, relative to that bet
MIN_MARGIN = 0.02  # between the least sample and the origin, as a fraction of the value's height
MARGINS = np.array([0.1, 0.3, 1, 3, 10, 30])  # larger ones to try, as fractions of the value range
SCALES = 2.0 ** np.arange(-6, 2.1, 0.25)  # to try, relative to a first guess
MIXTURE_COST = 0.7  # nats
OVERLOAD_COST = 0.25  # the fraction of a group's stake that is lost where its bet cannot be placed
TINY = 1e-150


@dataclass(frozen=True, eq=False)
class BetForecast:
    """The central bets for J terms and G groups, and the width that they should give.

    Attributes:
        model: The training set's model.
        terms: The summands.
        grouping: The groups.
        growth: The expected size of the test set, relative to the training set.
        origins: m for each term: a number below every signed sample r + γV(s′).
        scale: θ, the log-wealth that is gained for each unit of error in the bounded quantity.
        bets: λ, shape (J, G).
        spreads: The relative standard deviation of the mixture around each bet, shape (J, G).
        start_bet: The bet on a sampled start distribution.
        width: The forecast distance from the bounded quantity to its bound.
        group_costs: Each group's part of `width`.
        pairwise_width: The least width that a separate bound for each group would have.
        penalties: For each term, what confounding changes, if anything.
    """

    model: SmoothedModel
    terms: Sequence[Term]
    grouping: Grouping
    growth: float
    origins: Floats
    scale: float
    bets: Floats
    spreads: Floats
    start_bet: float
    width: float
    group_costs: Floats
    pairwise_width: float
    penalties: Sequence[ConfoundingPenalty | None]


def forecast_bets(
    model: SmoothedModel, terms: Sequence[Term], growth: float, log_threshold: float
) -> BetForecast | None:
    """Tune the bets; return None if `terms` cannot be tested together.

    A bet in proportion to a group's occupancy over its sample count makes the unknown values
    cancel along the flow, which leaves the width of one sample mean.
    """
    if (grouping := Grouping.build(model, terms)) is None:
        return None
    occupancies = np.array([model.smooth_occupancy(term.estimate) for term in terms])
    flows = occupancies[:, grouping.states] * grouping.mixtures
    masses, squares = (grouping.sum_weights(model.pair_visits, power) for power in (1, 2))
    ratios = np.divide(flows, growth * masses, out=0 * flows, where=masses > 0)
    imbalances = estimate_imbalances(model, grouping, ratios, growth)
    variances, term_variances = estimate_variances(model, terms, grouping, ratios, growth)
    is_listed = model.is_listed[grouping.states]  # The other groups get bets, but enter no sum.
    flows, variances = flows * is_listed, variances * is_listed

    level, total_flows = log_threshold + MIXTURE_COST, flows.sum(axis=1).clip(TINY)
    margin_costs = level * (flows * ratios * squares / masses.clip(TINY)).sum(axis=1) / total_flows
    origins, biases = np.transpose(
        [_choose_origin(model, *pair) for pair in zip(terms, margin_costs, strict=True)]
    )
    penalties = [ConfoundingPenalty.fit(model, term) for term in terms]
    for index, (term, penalty) in enumerate(zip(terms, penalties, strict=True)):
        if penalty:
            origins[index] -= penalty.depth
            biases[index] += term.estimate.occupancy @ (term.estimate.policy * penalty.costs).sum(1)
    values = np.array([term.sign * term.estimate.values[grouping.states] for term in terms])
    heights = values - origins[:, None]
    heights = np.maximum(heights, 0.1 * ((flows * heights).sum(axis=1) / total_flows)[:, None])
    free_scale = np.sqrt(2 * level / max(variances.sum(), TINY**2))  # best if bets had no limit
    # Spare capacity buys a lower origin, which makes the bets less sensitive to errors in `values`.
    importance = (flows * heights).sum(axis=0) + TINY
    load, load_per_margin = (
        importance @ grouping.compute_loads(bets[..., None])[:, 0] / max(importance.sum(), TINY)
        for bets in (ratios * heights, ratios)
    )
    spare_load, span = TYPICAL_LOAD / free_scale - load, np.ptp(model.aggregation.value_range)
    margin = np.clip(spare_load / max(load_per_margin, TINY), 0, span)
    origins, heights = origins - margin, heights + margin
    stakes, unit_bets = flows * heights, ratios * heights  # A stake is lost if nothing tests it.
    unit_loads = grouping.compute_loads(unit_bets[..., None])[:, 0]

    total_height = max(sum(term.sign * term.estimate.value for term in terms) - origins.sum(), TINY)
    start_count, start_variance = growth * max(float(model.counts.first.sum()), 1e-9), 0.0
    scales = SCALES * min(free_scale, 1 / max(load, TINY))
    if model.known_start is None:
        values = np.sum([term.sign * term.estimate.values[:-1] for term in terms], axis=0)
        start_variance = model.start @ (values - model.start @ values) ** 2 / start_count
        scales = np.minimum(scales, 0.9 * start_count / total_height)

    deviations = np.sqrt(term_variances)
    costs = scales[:, None] * variances / 2 + _compute_overload_costs(
        scales, unit_loads, stakes, imbalances
    )
    for columns in zip(deviations, imbalances, stakes, strict=True):
        costs += _compute_imbalance_costs(scales[:, None], *columns)
    costs *= is_listed
    widths = level / scales + scales * start_variance / 2 + costs.sum(axis=1)
    best = int(widths.argmin())
    scale = float(scales[best])
    return BetForecast(
        model=model,
        terms=terms,
        grouping=grouping,
        growth=growth,
        origins=origins,
        scale=scale,
        bets=scale * unit_bets,
        spreads=np.sqrt(_compute_squared_spreads(scale * deviations, imbalances)),
        start_bet=min(scale * total_height / start_count, MAX_LOAD),
        width=float(widths[best] + biases.sum()),
        group_costs=costs[best],
        pairwise_width=float(
            np.sqrt(2 * (level + np.log(is_listed.sum() + 1))) * (deviations[0] @ is_listed)
        ),
        penalties=penalties,
    )


def _compute_squared_spreads(noise: Floats, imbalances: Floats) -> Floats:
    """The mixture's variance that minimizes `_compute_imbalance_costs`; `noise` is in nats."""
    return np.asarray(np.minimum(imbalances / noise.clip(TINY), MAX_SPREAD**2))


def _compute_imbalance_costs(
    scales: Floats, deviations: Floats, imbalances: Floats, stakes: Floats
) -> Floats:
    """A wider mixture adds variance, and a narrower one lets false values exploit an imbalance."""
    squared_spreads = _compute_squared_spreads(scales * deviations, imbalances)
    exploitation = imbalances**2 / (2 * squared_spreads * scales).clip(TINY)
    noise = squared_spreads * scales * deviations * deviations / 2
    return np.asarray(noise + np.minimum(exploitation, 0.4 * imbalances * stakes))


def _compute_overload_costs(
    scales: Floats, unit_loads: Floats, stakes: Floats, imbalances: Floats
) -> Floats:
    """The cost of the part of each bet that exceeds `MAX_LOAD`, smoothed by its uncertainty."""
    total = stakes.sum(axis=0)
    noise = 0.3 * ((stakes * imbalances).sum(axis=0) / total.clip(TINY)).clip(1e-6)
    excess = (1 - MAX_LOAD / (scales[:, None] * unit_loads).clip(1e-12)) / noise
    smoothed = noise * (np.maximum(excess, 0) + np.exp(-np.abs(excess).clip(0, 50)) * np.log(2))
    return np.asarray(OVERLOAD_COST * total * np.minimum(smoothed, 1))


def _choose_origin(model: SmoothedModel, term: Term, margin_cost: float) -> tuple[float, float]:
    """Return m, and the bias from gaps and chords. A unit of margin costs `margin_cost`."""
    aggregation, estimate, counts = term.get_aggregation(model), term.estimate, model.counts
    (low, high), discount = aggregation.value_range, aggregation.discount
    span = max(high - low, 1e-9 * abs(low), 1e-100)
    height = max(term.sign * estimate.value - low, span / 100)
    origins = aggregation.min_target - np.append(MIN_MARGIN * height, MARGINS * span)
    bias = aggregation.target_gap * estimate.occupancy.sum()
    rewards = (counts.cells.lows if term.sign > 0 else -counts.cells.highs) - aggregation.target_gap
    needs_chord = (rewards < (1 - discount) * origins[0]) & (counts.successors < counts.n_states)
    if not needs_chord.any():
        return origins[0], bias
    visits = (estimate.cell_probabilities * estimate.occupancy[model.cell_states])[needs_chord]
    deficits = np.maximum((1 - discount) * origins[:, None] - rewards[needs_chord], 0)
    margins = low - origins
    # The chord of ln(Y − deficit) in ln Y lies below it by about this fraction of the deficit.
    gaps = np.log1p(span / margins) ** 2 / 8 * (1 + span / margins / 4)
    fractions = deficits / (discount * margins[:, None]).clip(TINY)
    losses = deficits * gaps[:, None] / (1 - fractions.clip(0, 0.9))
    losses = np.where(fractions < 0.9, losses, height + margins[:, None]) @ visits
    best = int((losses + margin_cost * margins).argmin())
    return origins[best], bias + losses[best]
