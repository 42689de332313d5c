"""Made-up pictures for the tests."""

import numpy as np
from PIL import Image

QUICK = {"epochs": 6, "flip": False, "n_members": 1, "random_state": 0}


def stripes(n=120, seed=0, side=16, channels=3, contrast=60):
    """Noisy pictures of level or upright stripes, which look alike in a mirror."""
    rng, places = np.random.default_rng(seed), np.arange(side) / side
    labels = np.array(["level", "upright"])[np.arange(n) % 2]
    waves = np.sin(2 * np.pi * (rng.uniform(2, 4, (n, 1)) * places + rng.random((n, 1))))
    planes = np.where((labels == "level")[:, None, None], waves[:, :, None], waves[:, None, :])
    pictures = 128 + contrast * planes[..., None] + rng.normal(0, 25, (n, side, side, channels))
    return pictures.clip(0, 255).astype(np.uint8), labels


def slopes(n=120, seed=0):
    """Diagonal stripes, which a mirror turns into the other class."""
    rng, (y, x), labels = np.random.default_rng(seed), np.mgrid[:16, :16], np.arange(n) % 2
    waves = np.sin(y + np.where(labels, 1, -1)[:, None, None] * x + 6 * rng.random((n, 1, 1)))
    return (128 + 60 * waves + rng.normal(0, 25, waves.shape)).clip(0, 255).astype(np.uint8), labels


def save_folder(folder, pictures, labels):
    paths = [folder / str(label) / f"{number:03}.png" for number, label in enumerate(labels)]
    for path, picture in zip(paths, pictures, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return paths


def tiny_backbone(folder, architecture="vit"):
    """A random model, saved as a Hugging Face folder."""
    import torch
    import transformers

    patches = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    patches["intermediate_size"] = 32
    stages = {"hidden_sizes": [8, 16, 32, 64], "depths": [1, 1, 1, 1]}
    sizes = {"swin": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "image_size": 32, "window_size": 2}}
    sizes |= dict.fromkeys(("resnet", "regnet", "convnext", "convnextv2"), stages)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **sizes.get(architecture, patches))
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32, "image_mean": [0.4, 0.5, 0.6]}')
    return folder
