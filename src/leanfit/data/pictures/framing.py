"""The one size that a model's pictures are given. A picture is squeezed to it, so nothing is cut off."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
from PIL import Image

from leanfit.data.pictures.decoding import Span, as_bytes, channels_last, decode
from leanfit.errors import DataError
from leanfit.hardware import cores

SMALLEST_SIDE, LARGEST_SIDE = 16, 1024
_ENOUGH_TO_TELL = 8  # One bright, standardised picture could lie between 0 and 1.
_USUAL_SIDE, _SAMPLE, _BLOCK_BYTES = 64, 96, 1 << 21


def _arrays(items: Any) -> list[np.ndarray]:
    """Those pictures that are arrays, in stacks."""
    return [items] if isinstance(items, np.ndarray) else [own[None] for own in items if isinstance(own, np.ndarray)]


def _each_extreme(arrays: list[Any]) -> np.ndarray:
    """(pictures, 2): the least and the greatest value of each picture that holds only finite ones."""
    pairs = [
        np.c_[own.min(tuple(range(1, own.ndim))), own.max(tuple(range(1, own.ndim)))] for own in arrays if own.size
    ]
    found = np.concatenate(pairs or [np.zeros((1, 2))]).astype(float)
    return found[finite] if (finite := np.isfinite(found).all(1)).any() else np.zeros((1, 2))


def _extremes(arrays: list[np.ndarray]) -> Span:
    each = _each_extreme(arrays)
    return float(each.min()), float(each.max())


def usual_span(items: Any) -> Span | None:
    """What the arrays' type and values show to be black and white, or None if they are on a scale of their own."""
    arrays = [own for own in _arrays(items) if own.dtype != np.uint8]
    lows, highs = _each_extreme(arrays).T
    if lows.min() < -0.1 * max(highs.max(), 1) or highs.max() > 300:  # Resampling overshoots a little.
        return None
    if not any(own.dtype.kind in "fb" for own in arrays):
        return 0, 255
    dim, bright = (highs > 0) & (highs <= 1.5), highs > 16
    if dim.mean() > 0.1 and bright.any():
        raise DataError("Some pictures run from 0 to 1, and others to 255. Put them all on one scale.")
    return (0, 255) if bright.any() else (0, 1) if np.median(highs) <= 1.5 else None


@dataclass(frozen=True)
class Framing:
    """`span` is kept only for arrays on a scale of their own, such as standardised ones.

    `deep_white` is white in a 16-bit file, many of which use only 10 to 14 bits.
    """

    height: int
    width: int
    channels: int
    span: Span | None = None
    deep_white: int = 65535

    def __post_init__(self) -> None:
        if (
            self.channels not in (1, 3)
            or self.deep_white < 1
            or not all(
                isinstance(side, int) and SMALLEST_SIDE <= side <= LARGEST_SIDE for side in (self.height, self.width)
            )
        ):
            raise ValueError(f"a picture cannot have the shape {self.shape}")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @classmethod
    def fit(cls, items: Any, side: int | None) -> Self:
        """The usual shape among the pictures, at about `side` pixels: by default their own size, up to 64."""
        own_span = None if usual_span(items) else _extremes(_arrays(items))
        if own_span is not None and own_span[0] == own_span[1]:
            raise DataError(f"Every value of every picture is {own_span[0]}.")
        brightest = 0.0
        sizes, coloured, span = [], False, own_span or usual_span(items) or (0, 255)
        with warnings.catch_warnings(action="ignore"):
            for position in np.unique(np.linspace(0, len(items) - 1, _SAMPLE).astype(int)):
                with suppress(DataError):
                    image = decode(items[position], span, 2 * (side or _USUAL_SIDE))
                    brightest = max(brightest, image.info.get("brightest", 0))
                    sizes.append((image.height, image.width))
                    coloured |= bool(np.ptp(np.asarray(image.resize((32, 32), Image.Resampling.NEAREST)), axis=2).any())
        usual = np.median(sizes or [(_USUAL_SIDE, _USUAL_SIDE)], axis=0)
        own_side = np.sqrt(usual.prod())
        height, width = np.rint(usual * (side or min(own_side, _USUAL_SIDE)) / own_side).clip(
            SMALLEST_SIDE, LARGEST_SIDE
        )
        return cls(
            int(height),
            int(width),
            3 if coloured else 1,
            own_span,
            max(2 ** int(brightest).bit_length() - 1, 255) if brightest else 65535,
        )

    def span_of(self, items: Any) -> Span:
        """Black and white for these pictures, which must be on the kind of scale that training's were."""
        arrays = _arrays(items)
        if self.channels == 3 and isinstance(items, np.ndarray) and items.ndim == 3 and len(items) == 3:
            raise DataError(f"Shape {items.shape} looks like one colour picture. Put it in a list.")
        if self.span is None and (span := usual_span(items)) is not None:
            return span
        if self.span is not None and len(arrays) and all(own.dtype != np.uint8 for own in arrays):
            (low, high), reach = _extremes(arrays), self.span[1] - self.span[0]
            is_usual = len(items) >= _ENOUGH_TO_TELL and usual_span(items) is not None
            if self.span[0] - reach <= low and high <= self.span[1] + reach and not is_usual:
                return self.span
        learned = "0 to 255 or 0 to 1" if self.span is None else "{:.3g} to {:.3g}, as arrays".format(*self.span)
        given = "run from {:.3g} to {:.3g}".format(*_extremes(arrays)) if arrays else "are files"
        raise DataError(f"The model learned from values of {learned}, and these pictures {given}.")

    def _framed(self, span: Span, items: Any) -> list[np.ndarray | str]:
        """Each picture, or why it cannot be read."""
        framed: list[np.ndarray | str] = []
        for item in items:
            try:
                image = decode(item, span, 2 * max(self.height, self.width), self.deep_white)
            except DataError as error:
                framed.append(str(error))
                continue
            image = image.resize((self.width, self.height), Image.Resampling.BICUBIC, reducing_gap=3)
            framed.append(np.asarray(image if self.channels == 3 else image.convert("L")).reshape(self.shape))
        return framed

    def blocks(self, items: Any, problems: dict[int, str]) -> Iterator[np.ndarray]:
        """The pictures as uint8 (pictures, height, width, channels). An unreadable one is black, and gets a problem."""
        span, size = self.span_of(items), max(_BLOCK_BYTES // int(np.prod(self.shape)), 2 * cores())
        with ThreadPoolExecutor(cores()) as pool:
            for first in range(0, len(items), size):
                own = items[first : first + size]
                fits = isinstance(own, np.ndarray) and channels_last(own).shape[1:] == self.shape
                if fits and np.isfinite(own).all():
                    yield as_bytes(channels_last(own), span)
                    continue
                share = -(-len(own) // (4 * cores()))
                shares = [own[start : start + share] for start in range(0, len(own), share)]
                with warnings.catch_warnings(action="ignore"):  # Pillow remarks on large files and odd EXIF.
                    framed = list(chain.from_iterable(pool.map(partial(self._framed, span), shares)))
                problems |= {first + i: reason for i, reason in enumerate(framed) if isinstance(reason, str)}
                yield np.stack([np.zeros(self.shape, np.uint8) if isinstance(one, str) else one for one in framed])
