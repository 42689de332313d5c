"""Pictures: errors, the time to an error, augmentation's speed, and memory. Each baseline is in the same run."""

import gzip
import os
import random
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from common import peak_megabytes, race, run_chosen, timed
from PIL import Image, ImageEnhance
from torch import nn

import leanfit
from leanfit import LeanImageClassifier
from leanfit.hardware import cores

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.
NO_REGULARIZER = dict.fromkeys(
    ("flip", "augment", "cutmix", "label_smoothing", "weight_decay", "early_stopping"), False
)


def fashion_part(part: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset)
        for name, offset in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return x.reshape(-1, 28, 28), y


def show(name: str, train: tuple, test: tuple, **options: object) -> tuple[LeanImageClassifier, float]:
    model, seconds = timed(lambda: LeanImageClassifier(random_state=0, device="cpu", **options).fit(*train))
    error, flips = 1 - model.score(*test), getattr(model.learner_, "setting_", {}).get("flip")
    print(f"{name}: {error:.2%} error, {seconds:.0f} s, flips {flips}", flush=True)
    return model, error


def fashion(data: Path) -> None:
    show("Fashion-MNIST", fashion_part("train"), fashion_part("t10k"))


def few(data: Path) -> None:
    train, test = tuple(own[:2000] for own in fashion_part("train")), fashion_part("t10k")
    show("Fashion-MNIST, 2,000 pictures", train, test)
    show("  no regularizer", train, test, n_members=1, **NO_REGULARIZER)


def mnist(data: Path) -> None:
    digits = np.load(data / "images/mnist.npz")
    show("MNIST", (digits["x_train"], digits["y_train"]), (digits["x_test"], digits["y_test"]))


@contextmanager
def cifar_folder(data: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(data / "images/cifar10-small.tar.gz") as archive:
        archive.extractall(folder)
        yield Path(folder)


def cifar(data: Path) -> None:
    with cifar_folder(data) as folder:
        _, ours = show("cifar10-small", (folder,), (folder,))
        _, plain = show("  no regularizer", (folder,), (folder,), n_members=1, **NO_REGULARIZER)
    print(f"  {1 - ours / plain:.0%} below")


def backbone(data: Path) -> None:
    from sklearn.linear_model import LogisticRegressionCV

    from leanfit.data.pictures.finding import labelled_parts
    from leanfit.report.progress import silent

    model = LeanImageClassifier(backbone="facebook/dinov2-small", random_state=0, device="cpu")
    with cifar_folder(data) as folder:  # The features are computed once, for both.
        pictures, reading = timed(lambda: model.gather(labelled_parts(folder), silent))
    train, test = pictures.rows, pictures.test
    head, seconds = timed(lambda: model.learner(train.X.reader.framing.shape).fit_gathered(train))
    print(f"dinov2-small: {1 - head.score_gathered(test):.2%} error; features {reading:.0f} s, head {seconds:.0f} s")
    peer = LogisticRegressionCV(Cs=np.logspace(-3.5, 0, 8), max_iter=300, scoring="neg_log_loss")
    _, seconds = timed(lambda: peer.fit(np.asarray(train.X), train.targets["y"]))
    error = (peer.predict(np.asarray(test.X)) != test.targets["y"]).mean()
    print(f"  tuned logistic regression: {error:.2%}, {seconds:.0f} s")


class WithPillow(torch.utils.data.Dataset):
    """The shift and colour change that leanfit uses here, a picture at a time."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        left, top = random.randint(-1, 1), random.randint(-1, 1)
        image = Image.fromarray(self.x[row]).crop((left, top, left + 28, top + 28))
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.97, 1.03))
        return (torch.from_numpy(np.array(image))[None] - 73.0) / 90, int(self.y[row])


def ordinary_loop(train: tuple, test: tuple, epochs: int) -> tuple[float, float]:
    """The same network from PyTorch's own layers, in float32, with AdamW and a one-cycle schedule."""
    from leanfit.networks.convolution import LAYERS

    torch.manual_seed(0)
    random.seed(0)
    layers, n_in = [], 1
    for n_out, pools in LAYERS:
        pooling = [nn.MaxPool2d(2, ceil_mode=True)] * pools
        layers += [nn.Conv2d(n_in, n_out, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(n_out), nn.ReLU()]
        n_in = n_out
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(n_in, 10))
    loader = torch.utils.data.DataLoader(WithPillow(*train), 128, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(loader), anneal_strategy="linear")

    def fit() -> None:
        for _ in range(epochs):
            for x, y in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y, label_smoothing=0.1).backward()
                optimizer.step()
                schedule.step()

    _, seconds = timed(fit)
    with torch.no_grad():
        answers = torch.cat([model.eval()((x[:, None] - 73.0) / 90) for x in torch.tensor(test[0]).split(250)])
    return float((answers.argmax(1).numpy() != test[1]).mean()), seconds


def sooner(data: Path) -> None:
    """Each trains for more and more epochs, afresh, and is timed on the first training that ends at 8% or less."""
    train, test, times = fashion_part("train"), fashion_part("t10k"), []

    def ours(train: tuple, test: tuple, epochs: int) -> tuple[float, float]:
        model, seconds = timed(lambda: LeanImageClassifier(epochs=epochs, random_state=0, device="cpu").fit(*train))
        return 1 - model.score(*test), seconds

    for contender in (ours, ordinary_loop):
        for epochs in (2, 3, 4, 6, 9):
            error, seconds = contender(train, test, epochs)
            print(f"{contender.__name__}, {epochs} epochs: {error:.2%} in {seconds:.0f} s", flush=True)
            if error <= 0.08:
                break
        times.append(seconds)
    print(f"  {times[1] / times[0]:.1f}x sooner")


def albumentations_rate(side: int) -> float:
    """Pictures a second on one core. The three moves are one warp, which is its quickest way."""
    import albumentations as A
    import cv2

    cv2.setNumThreads(1)
    move = A.Affine(scale=(1, 1.2), translate_percent=(-0.075, 0.075), rotate=(-8, 8), p=1)
    transform = A.Compose([A.HorizontalFlip(), move, A.ColorJitter(*[(0.88, 1.12)] * 3, hue=(0, 0), p=1)])
    pictures = np.random.default_rng(0).integers(256, size=(128, side, side, 3), dtype=np.uint8)
    return 128 / race({"": lambda: np.stack([transform(image=own)["image"] for own in pictures])}, seconds=0.5)[""]


def augmentation(data: Path) -> None:
    import kornia.augmentation as K

    for side in (32, 224):
        with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
            rates = {"Albumentations, a process a core": sum(pool.map(albumentations_rate, [side] * cores()))}
        x = torch.randint(256, (128, side, side, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
        floats, move = x.contiguous() / 255, K.RandomAffine(8, (0.075, 0.075), (1, 1.2), p=1)
        kornia = nn.Sequential(K.RandomHorizontalFlip(), move, K.ColorJitter(0.12, 0.12, 0.12))
        with leanfit.picture_policy(flip=True).attach(nn.Identity(), None) as run:
            contenders: dict[str, Callable] = {
                "Kornia": lambda kornia=kornia, floats=floats: kornia(floats),
                "leanfit": lambda run=run, x=x: run.augment(x),
                "leanfit on floats": lambda run=run, floats=floats: run.augment(floats),
            }
            rates |= {name: 128 / seconds for name, seconds in race(contenders).items()}
        best = max(rate for name, rate in rates.items() if "leanfit" not in name)
        print(
            f"{side} pixels:", ", ".join(f"{name} {rate:,.0f}/s ({rate / best:.1f}x)" for name, rate in rates.items())
        )


def memory(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rng, peaks = np.random.default_rng(0), []
        for first, n in ((0, 3000), (3000, 30_000)):
            for number in range(first, n):
                (path := Path(folder, str(number % 4), f"{number}.jpg")).parent.mkdir(exist_ok=True)
                Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((96, 96)).save(path)
            work = f"LeanImageClassifier(epochs=1, n_members=1, device='cpu').fit({folder!r})"
            peaks.append(peak_megabytes("from leanfit import LeanImageClassifier", work))
    store = 27_000 * 64 * 64 * 3 / 2**20
    print(f"3,000 and 30,000 pictures: {peaks[0]:.0f} and {peaks[1]:.0f} MB; the store grew by {store:.0f} MB")


if __name__ == "__main__":
    run_chosen([augmentation, memory, few, cifar, fashion, mnist, sooner, backbone], __doc__, data=Path)
