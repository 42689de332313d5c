import io
import pickle

import numpy as np
import pytest
import torch
from drawings import save_folder, stripes
from PIL import Image

from leanfit.data.pictures import store
from leanfit.data.pictures.finding import labelled_parts, list_pictures
from leanfit.data.pictures.framing import Framing
from leanfit.errors import DataError
from leanfit.estimators.pictures.reader import PictureReader
from leanfit.hardware import Machine


def framed(items, framing=Framing(24, 32, 3)):  # noqa: B008
    problems = {}
    return np.concatenate(list(framing.blocks(list_pictures(items).items, problems))).astype(int), problems


def photo(seed=0, size=(128, 96)):
    blobs = np.random.default_rng(seed).integers(256, size=(5, 6, 3), dtype=np.uint8)
    return Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)


def turned(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)


FORMS = {
    "a.webp": lambda image, path: image.save(path, quality=95),
    "A.JPG": lambda image, path: image.resize((900, 700)).save(path, quality=95),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=95),
    "palette.png": lambda image, path: image.quantize().save(path),
    "alpha.png": lambda image, path: image.convert("RGBA").save(path),
    "really-a-png.jpg": lambda image, path: image.save(path, "PNG"),
    "no-suffix": lambda image, path: image.save(path, "PNG"),
    "turned.jpg": turned,
    "turned.webp": turned,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_plain_pictures_pixels(name, tmp_path):
    FORMS[name](photo(), tmp_path / name)
    assert np.abs(framed(tmp_path)[0] - framed([photo()])[0]).mean() < 5


def test_sixteen_bits_are_scaled_and_transparency_is_white(tmp_path):
    grey = photo().convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.array_equal(framed(tmp_path)[0], framed([grey])[0])
    assert framed([Image.new("LA", (9, 9), (0, 0))])[0].min() == 255


def test_arrays_in_any_usual_form_are_the_same_pictures():
    x, framing = stripes(6)[0], Framing(16, 16, 3)
    for form in (x / 255, x.astype(int), torch.tensor(x).permute(0, 3, 1, 2) / 255, list(x), x.astype(np.float32)):
        assert np.array_equal(framed(form, framing)[0], x)
    standard = Framing.fit((x - 128.0) / 60, None)
    assert np.abs(framed((x - 128.0) / 60, standard)[0] - x).max() <= 2
    for pictures, own in (((x - 128.0) / 60, framing), (x, standard)):
        with pytest.raises(DataError, match="learned from values of"):
            framed(pictures, own)
    with pytest.raises(DataError, match="Reshape"):
        framed(x.reshape(6, -1))


def test_the_size_follows_the_pictures():
    assert Framing.fit([photo(size=(1200, 900))] * 3, None) == Framing(55, 74, 3)
    assert Framing.fit(np.zeros((5, 28, 28), np.uint8), None) == Framing(28, 28, 1)


def test_an_unreadable_picture_keeps_its_place_and_has_a_reason(tmp_path):
    whole = io.BytesIO()
    photo().save(whole, "JPEG")
    for name, data in {
        "a.jpg": whole.getvalue()[:900],
        "b.png": b"",
        "c.jpg": whole.getvalue(),
        "d.txt": b"hi",
    }.items():
        (tmp_path / name).write_bytes(data)
    pixels, problems = framed(tmp_path)
    assert len(pixels) == 3 and "damaged" in problems[0] and "not a JPEG" in problems[1] and 2 not in problems
    assert framed([tmp_path / "gone.jpg"])[1] == {0: "there is no such file"}


def test_folders_as_people_keep_them(tmp_path):
    x, y = stripes(4)
    for place in ("set/Train", "set/val", "set/Train/.thumbnails", "set/__MACOSX"):
        save_folder(tmp_path / place, x, y)
    save_folder(tmp_path / "set/Train/level", x[:1], ["summer"])
    (tmp_path / "set/Train/level/._000.png").write_bytes(b"\0")
    (tmp_path / "set/Train/level/loop").symlink_to(tmp_path / "set/Train/level")
    parts = labelled_parts(tmp_path)
    assert {name: own.labels.tolist() for name, own in parts.items()} == {
        "train": ["level"] * 3 + ["upright"] * 2, "test": ["level"] * 2 + ["upright"] * 2,
    }  # fmt: skip
    save_folder(tmp_path / "vehicles", x, ["train", "bus", "train", "bus"])
    assert set(labelled_parts(tmp_path / "vehicles")["train"].labels) == {"train", "bus"}


def test_copies_are_found_at_another_size_and_quality(tmp_path):
    photo(3, (400, 300)).save(tmp_path / "again.jpg", quality=60)
    items = [*map(photo, range(30)), photo(7), tmp_path / "again.jpg"]
    _, find_copies = PictureReader(Framing(24, 32, 3)).read(items, Machine(torch.device("cpu"), False))
    assert find_copies().tolist() == [*range(30), 7, 3]


def test_a_large_store_moves_to_disk_and_reads_the_same(monkeypatch):
    monkeypatch.setattr(store, "IN_MEMORY_BYTES", 1000)
    rows, kept = np.random.default_rng(0).normal(size=(50, 20)).astype(np.float32), store.Store(20, np.float32)
    for part in np.array_split(rows, 7):
        kept.append(part)
    order = np.random.default_rng(0).permutation(50)
    assert kept._file._rolled and np.array_equal(pickle.loads(pickle.dumps(kept)).load(order), rows[order])


@pytest.mark.parametrize(
    ("places", "parts"),
    [
        (["bus", "car", "train/steam", "train/diesel"], {"train": {"bus", "car", "train"}}),
        (["training_set/x/a", "training_set/x/b", "test_set/a"], {"train": {"a", "b"}, "test": {"a"}}),
        (["train/a", "train/b", "test/unknown", "extra/a"], {"train": {"a", "b"}}),
        (["train", "test"], None),
        (["a/train", "a/test", "b/train", "b/test"], None),
    ],
)
def test_splits_are_never_taken_for_classes(places, parts, tmp_path):
    save_folder(tmp_path, stripes(len(places))[0], places)
    if parts is None:
        with pytest.raises(DataError, match="named like splits"):
            labelled_parts(tmp_path)
    else:
        assert {name: set(own.labels) for name, own in labelled_parts(tmp_path).items()} == parts


def test_one_odd_picture_does_not_change_the_others_scale():
    x, framing = stripes(6)[0], Framing(16, 16, 3)
    for scale, odd in ((255, 2), (1, np.inf)):
        floats = x / scale
        floats[1, 0, 0, 0] = odd
        assert np.array_equal(framed(floats, framing)[0][2:], x[2:])
    with pytest.raises(DataError, match="one scale"):
        framed([x[0] / 255, x[1] / 1], framing)
    with pytest.raises(DataError, match="in a list"):
        framed(torch.tensor(x[0]).permute(2, 0, 1), framing)


def test_twelve_bits_in_a_sixteen_bit_file_keep_their_contrast(tmp_path):
    grey = np.asarray(photo(size=(32, 24)).convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 16).save(path := tmp_path / "deep.png")
    assert np.abs(framed([path], Framing.fit([path], None))[0][0, ..., 0] - grey).max() <= 1
