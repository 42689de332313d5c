"""One picture, in whatever form it was saved, as upright 8-bit RGB."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from leanfit.errors import DataError

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
# With some that cannot be read, so that such a file is reported and not passed over.
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif"]
)

#: The values that are black and white in an array that is not uint8.
Span = tuple[float, float]


def is_picture_file(path: str) -> bool:
    if Path(path).suffix.lower() in SUFFIXES:
        return True
    try:
        _open(path).close()
    except Exception:  # See `decode`.
        return False
    return True


def as_pixels(values: Any) -> np.ndarray:
    """A tensor or an array of one picture or many, as an array."""
    if hasattr(values, "detach"):
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    array = np.asarray(values)
    if array.dtype.kind not in "fiub" or array.ndim < 2:
        raise DataError(f"A picture is a path, a Pillow image or an array of numbers; got {values!r:.60}.")
    return array


def channels_last(array: np.ndarray) -> np.ndarray:
    """Many pictures as (pictures, height, width, channels)."""
    if array.ndim == 3:
        return array[..., None]
    if array.ndim != 4 or min(array.shape[1], array.shape[3]) > 4 or not array.size:
        raise DataError(f"A picture has a height, a width and up to 4 channels; got shape {array.shape[1:]}.")
    return array if array.shape[3] <= 4 else array.transpose(0, 2, 3, 1)


def as_bytes(array: np.ndarray, span: Span) -> np.ndarray:
    if array.dtype == np.uint8 and span == (0, 255):
        return array
    if not np.isfinite(array).all():
        raise DataError("it holds NaN or inf")
    low, high = span
    return np.rint((array.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)


def _open(path: Any) -> Image.Image:
    if not Path(path).is_file():
        raise DataError("there is no such file")
    return Image.open(os.fspath(path), formats=_FORMATS)


def _as_rgb(image: Image.Image, deep_white: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        values = np.asarray(image)
        brightest = float(values.max())
        shallow = not image.mode.startswith("I;16") and brightest <= 255
        white = (1 if image.mode == "F" and brightest <= 1.5 else 255) if shallow else deep_white
        image = Image.fromarray(as_bytes(values, (0, white)))
        image.info["brightest"] = 0 if shallow else brightest
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(item: Any, span: Span, least_side: int, deep_white: int = 65535) -> Image.Image:
    """A JPEG may come smaller, down to `least_side`, which is many times quicker. Any fault is a `DataError`."""
    try:
        if isinstance(item, np.ndarray):
            pixels = as_bytes(channels_last(item[None])[0], span)
            return _as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), deep_white)
        if isinstance(item, Image.Image):
            return _as_rgb(ImageOps.exif_transpose(item), deep_white)
        with _open(item) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (least_side, least_side))
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image, deep_white)
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(f"it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise DataError("it is not a JPEG, PNG, WebP, BMP, GIF or TIFF picture") from None
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        raise DataError(f"it is damaged or cannot be read ({getattr(error, 'strerror', None) or error})") from error
