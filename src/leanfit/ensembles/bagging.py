"""`leanfit.bag`: copies of a user's model, each trained on its own bootstrap sample."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.ensembles.members import Member, Trained, train_members
from leanfit.ensembles.plans import bootstrap_counts
from leanfit.errors import SettingError, TrainingError, check_count
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.report.progress import progress_bar
from leanfit.training import losses
from leanfit.training.holdout import numbered, structure_of, with_validation
from leanfit.training.job import Job, TrainingOptions, check_options, needs_validation
from leanfit.training.sources import Numbered, as_source, to_device

Combine = Literal["softmax", "sigmoid", "mean"]


class Bag(nn.Module):
    """The mean of its members. For classes it averages probabilities and returns them as logits, as a member does.

    Attributes:
        members: The trained models.
        rows: For each member, the row numbers of its sample, repeats included.
        oob_loss_: The mean loss over rows, each judged by those members that never saw it.
        oob_score_: Likewise the `metric`; by default accuracy under log loss, R² under squared error, or else the loss.
    """

    def __init__(self, members: Sequence[nn.Module], combine: Combine, rows: Sequence[np.ndarray] = ()) -> None:
        super().__init__()
        self.members, self.combine, self.rows = nn.ModuleList(members), combine, list(rows)
        self.oob_loss_ = self.oob_score_ = float("nan")
        self._shares: Tensor | None = None

    def _mean(self, *each: Any) -> Any:
        if not (isinstance(each[0], Tensor) and each[0].is_floating_point()):
            return each[0]
        outputs = torch.stack(each)
        if outputs.ndim == 1:  # Such as the loss that a Hugging Face model returns.
            return outputs.mean()
        shares = outputs.new_full((len(each), 1), 1 / len(each)) if self._shares is None else self._shares.to(outputs)
        shares = shares.view(*shares.shape[: outputs.ndim], *[1] * (outputs.ndim - 2))
        if self.combine == "softmax":
            return (outputs.log_softmax(-1) + shares.log()).logsumexp(0)
        if self.combine == "sigmoid":
            yes, no = ((functional.logsigmoid(own) + shares.log()).logsumexp(0) for own in (outputs, -outputs))
            return yes - no
        return (outputs * shares).sum(0)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return torch.utils._pytree.tree_map(self._mean, *(member(*args, **kwargs) for member in self.members))

    def score_out_of_bag(self, job: Job, data: Numbered, unseen: np.ndarray) -> None:
        """`unseen` is (members, rows). A row that every member trained on is left out."""
        data = data.only(data.rows[unseen[:, data.rows].any(0)])
        if not len(data.rows):
            return
        default = job.options.get("metric") is None and job.loss in (losses.log_loss, losses.squared_error)
        metric = losses.error_rate if default and job.loss is losses.log_loss else job.metric
        device, totals, first, targets = next(self.parameters()).device, np.zeros(2), 0, []
        with torch.no_grad():
            for batch in data.row_by_row():
                own = unseen[:, data.rows[first : first + losses.batch_length(batch)]]
                first += own.shape[1]
                self._shares, batch = torch.from_numpy(own / own.sum(0)), to_device(batch, device)
                totals += [
                    own.shape[1] * function(self, batch).double().mean().item() for function in (job.loss, metric)
                ]
                if default and job.loss is losses.squared_error and (target := losses.target_of(batch)) is not None:
                    targets.append(target)
        self.oob_loss_, self.oob_score_ = (totals / first).tolist()
        if default:
            self.oob_score_ = 1 - self.oob_score_ / (
                torch.cat(targets).var(0, correction=0).mean().item() if targets else 1
            )


def _combination(model: nn.Module, job: Job) -> Combine:
    if job.loss is not losses.log_loss:  # Only the user's own loss knows what the outputs mean.
        return "mean"
    with torch.no_grad():
        output, target = losses.outputs_and_target(model, to_device(job.first_batch, next(model.parameters()).device))
    return "sigmoid" if losses.is_one_logit_a_label(output, target) else "softmax"


def bag(
    make_model: Callable[[], nn.Module],
    train: Any,
    validation: Any = None,
    *,
    recipe: Regularizer | None = None,
    epochs: int = 10,
    n_members: int = 16,
    lr: float | None = None,
    combine: Combine | None = None,
    groups: Any = None,
    **options: Unpack[TrainingOptions],
) -> Bag:
    """Train `n_members` new models, each on a sample drawn with replacement and as large as the data.

    Args:
        make_model: Returns a new model at each call.
        train: As for `fit`, but its rows must have numbers: no stream, and no custom sampler.
        validation: As for `fit`. Rows are held out before any sample is drawn.
        recipe: The regularizers of every member.
        epochs: Passes over each sample, at most.
        n_members: How many models.
        lr: The default optimiser's learning rate.
        combine: Average outputs through "softmax" or "sigmoid", or as they are ("mean"). By default that is
            how the default log loss reads them, and "mean" with any other loss.
        groups: A group for each row. Groups are drawn, and held out, whole.
        options: See `TrainingOptions`.
    """
    check_options(options)
    check_count("n_members", n_members)
    if combine not in (None, "softmax", "sigmoid", "mean"):
        raise SettingError(f"combine must be 'softmax', 'sigmoid' or 'mean'; got {combine!r}.")
    recipe = Recipe() if recipe is None else Recipe(recipe)
    size = options.get("batch_size")
    seed = options.get("seed", 0)
    source = numbered(
        as_source(train, size, renumber=True), "Bagging needs tensors, a Dataset, or a DataLoader of one."
    )
    structure = structure_of(source, groups)
    job = Job(*with_validation(source, validation, needs_validation(recipe), structure, size, seed), epochs, options)
    assert isinstance(job.data, Numbered)

    rng, counts = np.random.default_rng(seed), np.zeros((n_members, len(source.rows)), np.uint8)
    members, pool = [], structure.take(job.data.rows).groups
    for own in counts:
        own[job.data.rows] = bootstrap_counts(pool, rng)
        members.append(Member(recipe, int(rng.integers(2**40)), lr, own))
    models: dict[int, nn.Module] = {}

    def finished(number: int, trained: Trained) -> None:
        if not all(weight.isfinite().all() for weight in trained.model.parameters()):
            raise TrainingError(f"Member {number} diverged. Lower the learning rate, or look for NaN in the data.")
        models[number] = trained.model

    with progress_bar(options.get("verbose", True)) as progress:
        train_members(make_model, members, job, partial(progress, f"Training {n_members} members"), finished)
    rows = [np.repeat(source.rows, own) for own in counts]
    bagged = Bag([models[number] for number in range(n_members)], combine or _combination(models[0], job), rows).eval()
    try:
        bagged.score_out_of_bag(job, job.data, counts == 0)
    except (AttributeError, TypeError, RuntimeError) as error:  # The members are trained, and must not be lost.
        warnings.warn(
            f"There is no out-of-bag score: the loss cannot take the bag in place of a member ({error}).", stacklevel=2
        )
    finally:
        bagged._shares = None
    return bagged
