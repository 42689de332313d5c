"""Fitting a mixed bag's combiner, only ever on predictions by members that did not train on the row."""

from dataclasses import dataclass, replace

import numpy as np

from leanfit.ensembles.blend import fit_power, greedy_shares
from leanfit.ensembles.mixed import MixedBag, Selector, combined
from leanfit.ensembles.problem import Problem
from leanfit.hardware import cores
from leanfit.networks.features import Features, sample_rows
from leanfit.storage.estimators import Foreign

COMBINERS = ("mean", "vote", "greedy", "selector")
_MOST_PAIRS, _CROSS_FOLDS = 40_000, 5


@dataclass(frozen=True)
class Evidence:
    """For some rows: every member's predictions (members, rows, outputs), and who left out which (members, rows)."""

    rows: np.ndarray
    each: np.ndarray
    left_out: np.ndarray

    def only(self, chosen: np.ndarray) -> "Evidence":
        return Evidence(self.rows[chosen], self.each[:, chosen], self.left_out[:, chosen])


def _greedy(bag: MixedBag, problem: Problem, evidence: Evidence) -> MixedBag:
    """Copies of one model are alike but for luck, so they share its weight equally."""
    task = problem.tasks.tasks[0]
    labels = problem.labels[evidence.rows]
    weights = problem.weights[evidence.rows]
    everyone, means = combined(evidence.each, evidence.left_out, task, False), []
    for number in range(len(bag.models)):
        own = evidence.left_out & (bag.model_of == number)[:, None]
        with np.errstate(invalid="ignore"):
            means.append(np.where(own.any(0)[:, None], combined(evidence.each, own, task, False), everyone))
    shares = greedy_shares(np.stack(means), problem.objective.on(labels, weights))
    power = 1.0 if task.classes is None else fit_power(np.tensordot(shares, means, 1), labels[:, 0], weights)
    return replace(bag, weights=(shares / np.bincount(bag.model_of))[bag.model_of], power=power)


def _selector(bag: MixedBag, problem: Problem, evidence: Evidence, seed: int) -> MixedBag:
    from sklearn.ensemble import ExtraTreesRegressor

    members, rows = (own[sample_rows(np.arange(len(own)), _MOST_PAIRS)] for own in np.nonzero(evidence.left_out))
    # Squared error suits probabilities too, and unlike log loss it does not let one certain mistake rule a region.
    losses = np.square(evidence.each[members, rows] - problem.tasks.dense(problem.labels[evidence.rows[rows]])).sum(1)
    features = Features.fit(problem.table, evidence.rows, problem.n_levels, [range(len(problem.n_levels))], bins=0)
    inputs = Selector.inputs(features.view(problem.table, evidence.rows[rows], 0), members, bag.model_of)
    leaf = max(int(np.sqrt(len(losses)) / 6), 3)
    forest = ExtraTreesRegressor(60, min_samples_leaf=leaf, max_features=0.6, random_state=seed % 2**32, n_jobs=cores())
    forest.fit(
        inputs,
        np.sqrt(losses) if problem.tasks.tasks[0].classes is None else losses,
        problem.weights[evidence.rows[rows]],
    )
    # On several threads its trees would be summed in any order, and a near tie could go either way.
    return replace(bag, selector=Selector(features, Foreign([forest.set_params(n_jobs=None)])))


def fit_combiner(bag: MixedBag, combine: str, problem: Problem, evidence: Evidence, seed: int) -> MixedBag:
    if combine == "greedy":
        return _greedy(bag, problem, evidence)
    return _selector(bag, problem, evidence, seed) if combine == "selector" else replace(bag, vote=combine == "vote")


def _from_those_left_out(bag: MixedBag, problem: Problem, evidence: Evidence) -> np.ndarray:
    """Where the chosen member trained on the row, its model's other copies stand in, and failing those, all."""
    chosen = np.broadcast_to(bag.row_weights(problem.table[evidence.rows]), evidence.left_out.shape)
    copies = bag.model_of[:, None] == bag.model_of
    same_model = copies @ chosen
    own_model = np.maximum(copies @ evidence.left_out.astype(float), 1)
    # A model's weight goes to however many of its copies left the row out, where the combiner gave it one.
    weights = evidence.left_out * (chosen if bag.vote or np.ptp(chosen) == 0 else same_model / own_model)
    if bag.selector is not None:
        weights = np.where((chosen * evidence.left_out).any(0), chosen, weights)
    return bag.answer(evidence.each, np.where(weights.any(0), weights, evidence.left_out), problem.tasks)


def cross_fitted(bag: MixedBag, combine: str, problem: Problem, evidence: Evidence, seed: int) -> np.ndarray:
    """The bag's answer for each row, from members and a combiner that both never learned from it."""
    groups = np.unique(problem.groups[evidence.rows], return_inverse=True)[1]
    if combine in ("mean", "vote") or groups.max() == 0:
        return _from_those_left_out(replace(bag, vote=combine == "vote"), problem, evidence)
    part = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % _CROSS_FOLDS
    answers = np.empty(evidence.each.shape[1:])
    for own in np.unique(part):
        fitted = fit_combiner(bag, combine, problem, evidence.only(part != own), seed)
        answers[part == own] = _from_those_left_out(fitted, problem, evidence.only(part == own))
    return answers
