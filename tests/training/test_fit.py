import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

import leanfit

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(240, 6, generator=GENERATOR)
Y = (X[:, 0] > 0).long() + (X[:, 1] > 0).long()


def mlp(outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, outputs))


def fit(*args, **options):
    return leanfit.fit(*args, verbose=False, **options)


class Pairs(Dataset):
    def __init__(self):
        self.asked = set()

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        self.asked.add(row)
        return X[row], Y[row]


class Flow(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (X.double().numpy(), Y.numpy()),
        TensorDataset(X, Y),
        Pairs(),
        Flow(),
        DataLoader(Pairs(), 32, shuffle=True),
    ],
    ids=["tensors", "arrays", "TensorDataset", "Dataset", "IterableDataset", "DataLoader"],
)
def test_every_form_of_data_is_learned(data):
    model = mlp()
    history = fit(model, data, (X, Y), epochs=25, lr=0.03, batch_size=32)
    assert (model(X).argmax(1) == Y).float().mean() > 0.9
    assert history.validation[-1, 0] == pytest.approx(F.cross_entropy(model(X), Y).item(), rel=1e-4)


def test_fit_is_the_ordinary_loop():
    ours = nn.Linear(6, 3)
    theirs, loader = copy.deepcopy(ours), DataLoader(TensorDataset(X, Y), 50)
    fit(ours, loader, recipe=leanfit.L2(0.1), epochs=3, optimizer=lambda weights: torch.optim.SGD(weights, 0.1, 0.9))
    optimizer = torch.optim.SGD(theirs.parameters(), 0.1, 0.9)
    for x, y in [*loader] * 3:
        optimizer.zero_grad()
        (F.cross_entropy(theirs(x), y) + 0.05 * theirs.weight.square().sum()).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("targets", [Y, torch.randn(240, 3, generator=GENERATOR)], ids=["classes", "numbers"])
@pytest.mark.parametrize("hidden", [0, 0.3])
def test_a_plain_sequential_runs_fused_to_the_weights_of_autograd(monkeypatch, targets, hidden):
    class Custom(nn.Sequential):
        pass

    recipe = leanfit.Recipe(
        leanfit.Dropout(hidden, 0.2), leanfit.L2(0.01), leanfit.Mixup(0.2, n_classes=3 if targets is Y else None)
    )
    options = {"recipe": recipe, "epochs": 3, "optimizer": lambda weights: torch.optim.SGD(weights, 0.1)}
    fused, plain = mlp(), Custom(*mlp())
    expected = fit(plain, (X, targets), (X, targets), **options)
    monkeypatch.setattr(nn.Linear, "forward", None)
    np.testing.assert_allclose(
        fit(fused, (X, targets), (X, targets), **options).validation, expected.validation, rtol=1e-5
    )
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())


def test_float_targets_are_numbers_even_as_a_flat_vector():
    model = nn.Linear(6, 1)
    fit(model, (X, 2 * X[:, 0]), epochs=150, lr=0.05)
    np.testing.assert_allclose(model.weight.detach()[0], [2, 0, 0, 0, 0, 0], atol=0.01)


def test_one_logit_is_a_two_class_model_under_mixup_too():
    model = mlp(1)
    fit(model, (X, X[:, 0] > 0), recipe=leanfit.Mixup(0.2, n_classes=2), epochs=30, lr=0.03)
    assert ((model(X)[:, 0] > 0) == (X[:, 0] > 0)).float().mean() > 0.9


@pytest.mark.parametrize("data", [(X, Y), DataLoader(TensorDataset(X, Y), 64, shuffle=True)], ids=["tensors", "loader"])
@pytest.mark.parametrize("optimizer", [None, lambda weights: torch.optim.SGD(weights, 0.1, 0.9)], ids=["adam", "sgd"])
def test_resuming_gives_the_weights_of_an_unbroken_run(tmp_path, data, optimizer):
    parts = [leanfit.Dropout(0.3, 0.1), leanfit.Mixup(0.3, n_classes=3), leanfit.L1(1e-4), leanfit.WeightAverage(0.9)]
    options = {"recipe": leanfit.Recipe(*parts, leanfit.EarlyStopping(3)), "epochs": 6, "optimizer": optimizer}
    options["schedule"], unbroken, broken = lambda progress: 1 - progress, mlp(), mlp()
    whole = fit(unbroken, data, (X, Y), **options)

    def interrupting(progress):
        if progress > 0.45:
            raise KeyboardInterrupt
        return 1 - progress

    with pytest.raises(KeyboardInterrupt):
        fit(broken, data, (X, Y), checkpoint=tmp_path / "run.pt", **options | {"schedule": interrupting})
    assert (tmp_path / "run.pt").exists()
    resumed = mlp()
    history = fit(resumed, data, (X, Y), checkpoint=tmp_path / "run.pt", **options)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
    np.testing.assert_array_equal(history.validation, whole.validation)
    with pytest.raises(leanfit.SettingError, match="other training"):
        fit(mlp(), data, (X, Y), checkpoint=tmp_path / "run.pt")


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(leanfit.ModelFileError, match="not a leanfit checkpoint"):
        fit(mlp(), (X, Y), checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_early_stopping_holds_rows_out_and_keeps_the_best_epoch(tmp_path):
    noise = torch.randint(3, (240,), generator=GENERATOR)
    history = fit(mlp(), (X, noise), recipe=leanfit.EarlyStopping(3), epochs=200, lr=0.05)
    frame = history.to_frame()
    assert len(frame) < 50 and frame.step[frame.validation_loss.idxmin()] == history.kept_steps[0]
    assert len(history.plot(tmp_path / "curves.png").axes[0].lines) == 3


def test_a_sampler_s_subset_is_respected_when_rows_are_held_out():
    pairs = Pairs()
    fit(mlp(), DataLoader(pairs, 16, sampler=SubsetRandomSampler(range(100, 200))), 0.2, epochs=1)
    assert pairs.asked == set(range(100, 200))


def test_one_row_more_than_a_batch_does_not_break_batch_norm():
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    assert fit(model, (X[:129], Y[:129]), epochs=1).steps == [2]


def test_the_global_random_stream_is_left_alone():
    model = mlp()
    before = torch.get_rng_state()
    fit(model, DataLoader(Pairs(), 32, shuffle=True), epochs=1)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y[:5]), {}, "same number of rows"),
        ((X, Y.float()), {}, "Classes must be integers"),
        ((X, Y + 5), {}, "classes must be 0 to 2"),
        (iter([(X, Y)]), {}, "once for each epoch"),
        ((X, Y), {"epochs": 0}, "epochs must be"),
        ((X, Y), {"loss": nn.CrossEntropyLoss()}, "takes the model and a batch"),
        ((X, Y), {"recipe": leanfit.L2(leanfit.Range(0, 1))}, "tune"),
        ((X * torch.nan, Y), {}, "diverged"),
    ],
)
def test_bad_input_names_its_cause(data, options, message):
    with pytest.raises(leanfit.LeanfitError, match=message):
        fit(mlp(), data, **options)


def test_counts_are_not_taken_for_two_classes():
    with pytest.raises(leanfit.DataError, match="must be 0 and 1"):
        fit(mlp(1), (X, Y))


def test_a_list_of_examples_is_a_dataset():
    assert fit(mlp(), list(zip(X, Y, strict=True)), epochs=1).steps == [2]


def test_a_checkpoint_of_other_targets_or_another_model_is_refused(tmp_path):
    fit(mlp(), (X, Y), epochs=1, checkpoint=tmp_path / "run.pt")
    for model, targets in ((mlp(), 2 - Y), (mlp(4), Y)):
        with pytest.raises(leanfit.SettingError, match="other training"):
            fit(model, (X, targets), epochs=1, checkpoint=tmp_path / "run.pt")
