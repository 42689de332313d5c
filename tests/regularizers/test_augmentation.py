from collections import UserDict, namedtuple

import pytest
import torch
from scipy import stats
from torch.nn import functional as F
from toys import attach, data, mlp

import leanfit as lf
from leanfit.regularizers.augment import add_noise, cutout, smooth_labels
from leanfit.regularizers.mixing import cutmix, mixup, swap

PARTS = [lf.Noise(), lf.Cutout(), lf.Mixup(1.0, n_classes=3), lf.CutMix(n_classes=3), lf.Swap(0.5)]
Pair = namedtuple("Pair", "x y")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("part", PARTS, ids=repr)
@pytest.mark.parametrize(
    "form",
    [lambda x, y: (x, y, "id"), lambda x, y: [x, y], Pair, lambda x, y: UserDict(x=x, y=y),
     lambda x, y: {"pixel_values": x, "labels": y, "id": 1}],
)  # fmt: skip
def test_a_batch_keeps_its_form_and_changes_afresh_in_training_only(part, form):
    def inputs(batch):
        return next(iter(batch.values() if hasattr(batch, "values") else batch))

    x, y = data(8, 1, 6, 6)
    batch = form(x.clone(), y)
    with attach(mlp(), part) as run:
        random_state = torch.get_rng_state()
        first, second = run.augment(batch), run.augment(batch)
        assert type(first) is type(batch) and len(first) == len(batch) and torch.equal(inputs(batch), x)
        assert not torch.equal(inputs(first), x) and not torch.equal(inputs(first), inputs(second))
        assert torch.equal(torch.get_rng_state(), random_state)
        run.model.eval()
        assert run.augment(batch) is batch


def test_unusual_keys_must_be_named():
    batch = {"wave": torch.zeros(4, 2)}
    with attach(mlp(), lf.Noise()) as run, pytest.raises(lf.DataError, match=r"wave.*inputs="):
        run.augment(batch)
    with attach(mlp(), lf.Noise(inputs="wave")) as run:
        assert run.augment(batch)["wave"].all()


def test_each_example_gets_its_own_draw():
    holes = cutout(torch.ones(64, 3, 8, 8), 0.5) == 0
    assert len(holes.unique(dim=0)) > 30 and holes[:, 0].sum((1, 2)).max() == 16
    assert add_noise(torch.zeros(4000, 2), 0.3).std(0).tolist() == pytest.approx([0.3, 0.3], abs=0.02)


def test_mixup_blends_inputs_and_targets_alike_by_beta_shares():
    x, y = mixup(torch.eye(600), torch.arange(600), 0.4, n_classes=600, partners=torch.arange(600).roll(1))
    assert torch.equal(x, y)
    folded = stats.kstest(1 - x.diag().double(), lambda share: 2 * stats.beta(0.4, 0.4).cdf(share))
    assert folded.pvalue > 0.01


def test_mixup_takes_regression_and_missing_targets_but_never_blends_codes():
    x, partners = torch.arange(4.0)[:, None], torch.tensor([1, 0, 3, 2])
    mixed, y = mixup(x, torch.tensor([0, 10, 20, torch.nan]), 5.0, partners=partners)
    torch.testing.assert_close(y[:2], 10 * mixed[:2, 0])
    assert y[2:].isnan().all()
    with pytest.raises(lf.DataError, match="codes"):
        mixup(x.long(), x)
    with pytest.raises(lf.DataError, match="n_classes"):
        mixup(x, partners)


def test_cutmix_weights_targets_by_the_area_really_pasted():
    classes = torch.arange(200) % 2
    pictures = classes.float().view(-1, 1, 1, 1).expand(-1, 3, 7, 9)
    x, y = cutmix(pictures, classes, n_classes=2)
    torch.testing.assert_close(y[:, 1], x.mean((1, 2, 3)))
    assert len(y.unique()) > 20
    x, y = cutmix(pictures, pictures[:, 0].long())
    assert torch.equal(y, x[:, 0].long())


def test_label_smoothing_equals_pytorchs():
    logits, y = torch.randn(6, 4, 5), torch.randint(4, (6, 5))
    y[0] = -100
    ours = F.cross_entropy(logits, smooth_labels(y, 0.2, n_classes=4), reduction="sum")
    torch.testing.assert_close(ours, F.cross_entropy(logits, y, label_smoothing=0.2, reduction="sum"))
    assert smooth_labels(torch.tensor([0.0, 1.0]), 0.2).tolist() == pytest.approx([0.1, 0.9])
    with pytest.raises(lf.DataError, match="for classes"):
        smooth_labels(torch.tensor([3.5]))


def test_swap_moves_whole_columns_from_one_partner_in_every_view():
    rows = torch.arange(900.0)[:, None, None].expand(-1, 2, 4)
    x, sources = swap(rows, 0.3, columns=torch.tensor([0, 1, 1, 2]))
    assert torch.equal(x[..., 1], x[..., 2]) and torch.equal(x[:, 0], x[:, 1])
    assert ((x == rows) | (x == sources[:, None, None])).all()
    assert (x != rows).float().mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("part", PARTS, ids=repr)
def test_no_row_that_a_member_trains_on_holds_anything_of_its_held_out_rows(part):
    weights, (x, y), seen = torch.randint(3, (2, 60)).float(), data(60, 1, 4, 4), []
    held_out = weights[0] == 0
    for batch in (x, y), (x + 9 * held_out.view(-1, 1, 1, 1), (y + held_out) % 3):
        with attach(mlp(), part, member_seeds=[0, 1]) as run:
            run.row_weights = weights
            seen.append([tensor[run.row_weights[0] > 0] for tensor in run.augment(batch)])
    assert len(seen[0][0]) > 15 and ((run.row_weights == weights) | (run.row_weights == 0)).all()
    torch.testing.assert_close(*seen, rtol=0, atol=0)
