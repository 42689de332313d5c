"""The parts, `fit`, `tune` and `bag` on a user's model, each beside ordinary PyTorch in the same run.

python benchmarks/parts.py [fit] [attach] [tune] [bag] [population]
"""

import copy
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from common import race, run_chosen, timed
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import leanfit

BATCH = 128
SHAPES = [(784, 1024, 1024, 10), (64, 256, 256, 1)]
RECIPE = leanfit.Recipe(leanfit.Dropout(0.5, 0.2), leanfit.L1(1e-5), leanfit.WeightAverage(0.99))


def mlp(widths: tuple[int, ...], hidden: float = 0, inputs: float = 0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for depth, (n_in, n_out) in enumerate(pairwise(widths)):
        rate = hidden if depth else inputs
        layers += [nn.ReLU()] * bool(depth) + [nn.Dropout(rate)] * bool(rate) + [nn.Linear(n_in, n_out)]
    return nn.Sequential(*layers)


def made_up(rows: int, widths: tuple[int, ...], seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy answers of a small random network that reads eight of the columns."""
    torch.manual_seed(0)
    teacher = mlp((8, 32, widths[-1]))
    torch.manual_seed(seed)
    x = torch.randn(rows, widths[0])
    signal = teacher(x[:, :8]).detach()
    y = (signal - signal.mean(0)) / signal.std(0) + 0.5 * torch.randn_like(signal)
    return x, y if widths[-1] == 1 else y.argmax(1)


def loss_of(output: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return F.mse_loss(output, y) if y.is_floating_point() else F.cross_entropy(output, y)


def epoch(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    x: torch.Tensor,
    y: torch.Tensor,
    l1: float = 0,
    average: AveragedModel | None = None,
) -> None:
    weights = [weight for weight in model.parameters() if weight.ndim > 1]
    for rows in torch.randperm(len(x)).split(BATCH):
        loss = loss_of(model(x[rows]), y[rows])
        if l1:
            loss = loss + l1 * sum(weight.abs().sum() for weight in weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if average is not None:
            average.update_parameters(model)


def ordinary(widths: tuple[int, ...], x: torch.Tensor, y: torch.Tensor, regularised: bool) -> None:
    model = mlp(widths, 0.5, 0.2) if regularised else mlp(widths)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99)) if regularised else None
    epoch(model, torch.optim.Adam(model.parameters()), x, y, 1e-5 * regularised, average)


def steps_for(widths: tuple[int, ...]) -> int:
    return 100 if widths[1] > 500 else 500


def fit() -> None:
    for widths in SHAPES:
        x, y = made_up(BATCH * steps_for(widths), widths)

        def ours(precision: str, widths: tuple[int, ...] = widths, data: tuple = (x, y)) -> None:
            leanfit.fit(mlp(widths), data, recipe=RECIPE, epochs=1, precision=precision, verbose=False)

        times = race(
            {"loop": partial(ordinary, widths, x, y, True)} | {own: partial(ours, own) for own in ("auto", "float32")},
            rounds=3,
        )
        print(
            f"fit {widths}: {times['loop'] / times['auto']:.2f}x as fast as the loop; "
            f"in float32, {times['loop'] / times['float32']:.2f}x"
        )


def attach() -> None:
    for widths in SHAPES:
        x, y = made_up(BATCH * steps_for(widths), widths)

        def attached(widths: tuple[int, ...] = widths, data: tuple = (x, y)) -> None:
            model = mlp(widths)
            optimizer = torch.optim.Adam(model.parameters())
            with RECIPE.attach(model, optimizer):
                epoch(model, optimizer, *data)

        loops = {name: partial(ordinary, widths, x, y, name == "by hand") for name in ("bare", "by hand")}
        times = race(loops | {"attached": attached}, rounds=3)
        by_hand, ours = (1000 * (times[name] - times["bare"]) / steps_for(widths) for name in ("by hand", "attached"))
        print(f"attach {widths}: adds {ours:.2f} ms a step, {ours / by_hand:.2f} of the {by_hand:.2f} ms by hand")


def tune(widths: tuple[int, ...] = (32, 64, 64, 1), epochs: int = 40) -> None:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for seed in range(3):
        x, y = made_up(6400, widths, seed)
        train, validation, test = zip(x.split([1280, 640, 4480]), y.split([1280, 640, 4480]), strict=True)
        best: list = [np.inf, None]

        def objective(
            trial: optuna.Trial, train: tuple = train, validation: tuple = validation, best: list = best
        ) -> float:
            model = mlp(widths, trial.suggest_float("dropout", 0, 0.5))
            lr = trial.suggest_float("lr", 1e-3, 3e-2, log=True)
            decay = trial.suggest_float("decay", 1e-3, 3, log=True)
            optimizer, lowest = torch.optim.AdamW(model.parameters(), lr, weight_decay=decay), np.inf
            for number in range(epochs):
                epoch(model.train(), optimizer, *train)
                with torch.no_grad():
                    value = loss_of(model.eval()(validation[0]), validation[1]).item()
                if value < best[0]:
                    best[:] = value, copy.deepcopy(model)
                lowest = min(lowest, value)
                trial.report(value, number)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return lowest

        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        _, theirs = timed(partial(study.optimize, objective, n_trials=32))
        span = leanfit.Range
        recipe = leanfit.Recipe(
            leanfit.Dropout(span(0, 0.5)), leanfit.WeightDecay(span(1e-3, 3)), leanfit.EarlyStopping(epochs)
        )
        run = partial(
            leanfit.tune,
            partial(mlp, widths),
            train,
            validation,
            recipe=recipe,
            lr=span(1e-3, 3e-2),
            seed=seed,
            verbose=False,
        )
        run(epochs=1)
        tuned, ours = timed(partial(run, epochs=epochs))
        losses = [loss_of(model(test[0]), test[1]).item() for model in (tuned.model, best[1])]
        print(
            f"tune, seed {seed}: {theirs / ours:.1f}x sooner ({ours:.2f} s); test loss "
            f"{losses[0]:.4f} against Optuna's {losses[1]:.4f}"
        )


def bag(widths: tuple[int, ...] = (32, 64, 64, 1), epochs: int = 10) -> None:
    x, y = made_up(2560, widths)

    def one_after_another() -> None:
        for _ in range(16):
            model, rows = mlp(widths, 0.1), torch.randint(len(x), (len(x),))
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(epochs):
                epoch(model, optimizer, x[rows], y[rows])

    ours = partial(leanfit.bag, partial(mlp, widths), (x, y), recipe=leanfit.Dropout(0.1), epochs=epochs, verbose=False)
    times = race({"loops": one_after_another, "bag": ours}, rounds=3)
    print(f"bag of 16 {widths}: {times['loops'] / times['bag']:.1f}x as fast")


def population_times(size: int, steps: int, device: torch.device, n_loops: int) -> dict[str, float]:
    """Table networks with dropout, decay and averaging. `n_loops` ordinary loops with Muon are timed, and scaled up."""
    from leanfit.hardware import use_bf16
    from leanfit.kernels.perceptron import SQUARED_ERROR
    from leanfit.networks.table import TableNetwork
    from leanfit.training.loop import Schedule, train
    from leanfit.training.table import TableBatch, TablePopulation

    widths, ones = (300, 128, 128, 1), np.ones(size)
    x, y = (own.to(device) for own in made_up(320, widths))

    def together(bf16: bool) -> None:
        network = TableNetwork.initial(
            range(size), np.ones((size, 300)), (128, 128), np.zeros((size, 1)), 0 * ones, ones
        )
        heads = np.array([[0, 1, SQUARED_ERROR]])
        members = TablePopulation(network.to(device), range(size), 0.02 * ones, heads, ones[:, None], bf16)
        batch = TableBatch(x[None], y.cpu().numpy(), np.full((size, 320), 1 / 320, np.float32))
        recipe = leanfit.Recipe(leanfit.Dropout(0.1), leanfit.WeightDecay(0.1), leanfit.WeightAverage(0.98))
        train(members, recipe, lambda _: iter([batch] * steps), Schedule([steps]), seed=0)

    def loops() -> None:
        for _ in range(n_loops):
            model, scale = mlp(widths, 0.1).to(device), nn.Parameter(torch.ones(300, device=device))
            matrices = [weight for weight in model.parameters() if weight.ndim > 1][:-1]
            rest = [scale, *(weight for weight in model.parameters() if all(weight is not own for own in matrices))]
            optimizers = torch.optim.Muon(matrices, 0.02, weight_decay=0.1), torch.optim.Adam(rest, 0.003)
            average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.98))
            for _ in range(steps):
                F.mse_loss(model(x * scale), y).backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
                average.update_parameters(model)
            scale.sum().item()  # Waits for a GPU.

    contenders = {
        "loops": loops,
        "auto": partial(together, use_bf16("auto", device)),
        "float32": partial(together, False),
    }
    times = race(contenders, rounds=3)
    return times | {"loops": times["loops"] * size / n_loops}


def population() -> None:
    times = population_times(20, 48, torch.device("cpu"), n_loops=20)
    print(
        f"20 members: {times['loops'] / times['auto']:.1f}x as fast as 20 loops; "
        f"in float32, {times['loops'] / times['float32']:.1f}x"
    )


if __name__ == "__main__":
    run_chosen([fit, attach, tune, bag, population], __doc__)
