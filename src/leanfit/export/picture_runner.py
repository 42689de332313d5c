"""Predict with the ONNX file beside this script. It needs only `pip install onnxruntime pillow`.

    python THIS_SCRIPT one.jpg two.png > predictions.csv

It reads ordinary 8-bit pictures.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

STEM = str(Path(__file__).resolve()).removesuffix("_run.py")


def pixels_of(path: str, height: int, width: int, channels: int) -> np.ndarray:
    with Image.open(path) as image:
        image.draft(None, (2 * max(height, width),) * 2)
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    opaque = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    framed = opaque.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(framed if channels == 3 else framed.convert("L")).reshape(1, height, width, channels)


def main(paths: list[str]) -> None:
    schema = json.loads(Path(f"{STEM}.schema.json").read_text(encoding="utf-8"))
    session, writer = onnxruntime.InferenceSession(f"{STEM}.onnx"), csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["file", *(name for own in schema["outputs"] for name in own["columns"])])
    for path in paths:
        label, probabilities = session.run(None, {"pixels": pixels_of(path, *schema["inputs"][0]["shape"][1:])})
        cells = [path, *label.tolist(), *probabilities[0].tolist()]
        writer.writerow(f"'{own}" if isinstance(own, str) and own.startswith(tuple("=+-@")) else own for own in cells)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(f"Cannot read a picture: {error}")
