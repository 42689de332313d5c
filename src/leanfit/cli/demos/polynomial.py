"""A degree-4 polynomial overfits a few noisy points of a parabola, until C₁w₃² + C₂w₄² joins the loss."""

import numpy as np
import torch
from matplotlib.figure import Figure

from leanfit.cli.printing import columns
from leanfit.regularizers.penalties import L2
from leanfit.regularizers.recipe import Recipe


def parabola(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.3 * x + x**2


def points() -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(-0.9, 0.9, 6)
    return x, parabola(x) + np.random.default_rng(3).normal(0, 0.12, len(x))


def coefficients(x: np.ndarray, y: np.ndarray, c: float) -> np.ndarray:
    """w₀ to w₄ under the penalty c·w₃² + c·w₄², which is L2 with θ = 2c on those two."""
    powers, targets = torch.tensor(x[:, None] ** np.arange(1, 5)), torch.tensor(y)
    model = torch.nn.Linear(4, 1, dtype=torch.float64)
    # So stiff a penalty makes plain gradient steps diverge.
    optimizer = torch.optim.LBFGS(
        model.parameters(), max_iter=200, tolerance_change=1e-15, line_search_fn="strong_wolfe"
    )
    with Recipe(L2(torch.tensor([0, 0, 2.0 * c, 2.0 * c]))).attach(model, optimizer) as run:

        def closure() -> torch.Tensor:
            optimizer.zero_grad()
            loss = (model(powers)[:, 0] - targets).square().mean() + run.penalty()
            loss.backward()
            return loss

        optimizer.step(closure)
    return torch.cat([model.bias, model.weight[0]]).detach().numpy()


def run() -> tuple[str, Figure]:
    (x, y), grid = points(), np.linspace(-1.15, 1.15, 200)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(grid, parabola(grid), ":", color="grey", label="the true parabola")
    axes.plot(x, y, "ko", label="training points")
    rows = [["", "w0", "w1", "w2", "w3", "w4", "training error", "error from the parabola"]]
    for name, c in (("no penalty", 0), ("C1 = C2 = 1000", 1000)):
        curve = np.polynomial.Polynomial(coefficients(x, y, c))
        errors = np.square(curve(x) - y).mean(), np.square(curve(grid) - parabola(grid)).mean()
        rows.append([name, *(f"{number:z.4f}" for number in (*curve.coef, *errors))])
        axes.plot(grid, curve(grid), label=name)
    axes.set(xlabel="x", ylabel="y", title="A degree-4 polynomial, with and without a penalty on w₃ and w₄")
    axes.legend(frameon=False)
    return columns(rows, "<>>>>>>>"), figure
