"""A pretrained picture model from Hugging Face, frozen, as a source of features.

Its settings and weights are saved with the model, so predicting needs no network. Only the architectures listed
here are ever built, and never from an author's code.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from leanfit.errors import ModelFileError, SettingError, import_extra

_WITH_CLASS_TOKEN = ("dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "deit", "clip_vision_model")
ARCHITECTURES = (*_WITH_CLASS_TOKEN, "resnet", "regnet", "convnext", "convnextv2", "swin")


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """It would list the classifier's weights, which are meant to go unused."""
    transformers = import_extra("transformers", "huggingface")
    logging = transformers.utils.logging
    verbosity, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()


def _whole(module: nn.Module, loading: dict[str, Any]) -> nn.Module:
    if missing := [name for name in loading["missing_keys"] if "pooler" not in name and "mask_token" not in name]:
        raise ValueError(f"its weights lack {missing[0]}")
    if getattr(module, "pooler", None) is not None and list(module.pooler.parameters()):  # type: ignore[union-attr]
        for weight in module.pooler.parameters():  # type: ignore[union-attr]
            weight.detach().zero_()  # It is not used, and may have been made up at random.
    return module.eval().requires_grad_(False)


def _side(processing: dict[str, Any]) -> int:
    size = processing.get("crop_size") or processing.get("size") or 224
    return int(max(filter(None, size.values())) if isinstance(size, dict) else size)


class FeatureModule(nn.Module):
    """From (pictures, 3, side, side) of 0 to 255 to the mean over the patches, beside any class token."""

    def __init__(self, backbone: "Backbone", inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.has_token = inner, backbone.architecture in _WITH_CLASS_TOKEN
        resizes = "interpolate_pos_encoding" in signature(inner.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        self.mean, self.std = (
            nn.Buffer(255 * torch.tensor(own).view(3, 1, 1)) for own in (backbone.mean, backbone.std)
        )

    def forward(self, x: Tensor) -> Tensor:
        pixels = ((x.float() - self.mean) / self.std).to(next(self.inner.parameters()).dtype)
        hidden = self.inner(pixel_values=pixels, **self.options).last_hidden_state.float()
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1) if self.has_token else hidden.mean(1)


@dataclass(frozen=True, repr=False)
class Backbone:
    """`weights` are under the names of a Hugging Face checkpoint, which later versions of Transformers read too."""

    name: str
    architecture: str
    settings: dict[str, Any]
    weights: dict[str, np.ndarray]
    side: int
    mean: list[float]
    std: list[float]

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"its architecture is {self.architecture!r}, and leanfit takes {', '.join(ARCHITECTURES)}")

    def __getstate__(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    @classmethod
    def fetch(cls, name: str | Path) -> Self:
        """From a name on the Hugging Face Hub, or a folder that `save_pretrained` wrote."""
        with _quiet_transformers() as transformers, TemporaryDirectory() as folder:
            try:
                config = transformers.AutoConfig.from_pretrained(str(name), trust_remote_code=False)
                config = getattr(config, "vision_config", config)
                cls(str(name), config.model_type, {}, {}, 0, [], [])
                if Path(name).is_dir() and not Path(name, "preprocessor_config.json").exists():
                    raise ValueError("it has no preprocessor_config.json. Save its image processor there too.")
                path = transformers.utils.cached_file(str(name), "preprocessor_config.json")
                processing = json.loads(Path(path).read_bytes())
                loaded = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                    str(name), config=config, output_loading_info=True
                )
                _whole(*loaded).float().save_pretrained(folder, max_shard_size="1000GB")  # type: ignore[operator]
            except (OSError, ValueError, RuntimeError, KeyError, safetensors.SafetensorError) as error:
                raise SettingError(f"Cannot use {name} as the backbone: {error}") from error
            weights = safetensors.numpy.load(Path(folder, "model.safetensors").read_bytes())
        mean, std = (processing.get(key) or [0.5] * 3 for key in ("image_mean", "image_std"))
        settings = _own_settings(transformers, config.model_type, json.loads(config.to_json_string(use_diff=False)))
        return cls(str(name), config.model_type, settings, dict(sorted(weights.items())), _side(processing), mean, std)

    def build(self) -> FeatureModule:
        """A new float32 module on the CPU."""
        with _quiet_transformers() as transformers, torch.random.fork_rng([]):
            try:
                settings = _own_settings(transformers, self.architecture, self.settings)
                if settings.get("num_hidden_layers", 0) + sum(settings.get("depths", ())) > len(self.weights):
                    raise ValueError("it has more layers than weights")
                config = transformers.AutoConfig.for_model(self.architecture, **settings)
                kind = transformers.MODEL_MAPPING[type(config)]
                with torch.device("meta"):
                    wanted = sum(weight.numel() for weight in kind(config).parameters())
                if wanted > sum(weight.size for weight in self.weights.values()):
                    raise ValueError("its settings do not fit its weights")
                state = {name: torch.from_numpy(weight) for name, weight in self.weights.items()}
                loaded = kind.from_pretrained(None, config=config, state_dict=state, output_loading_info=True)
                return FeatureModule(self, _whole(*loaded))
            except Exception as error:  # Each architecture checks its settings in its own way.
                raise ModelFileError(f"The model's backbone is damaged: {error}") from error

    @cached_property
    def _modules(self) -> dict[tuple[torch.device, bool], FeatureModule]:
        return {}

    def features(self, pictures: Tensor, device: torch.device, bf16: bool) -> np.ndarray:
        if (device, bf16) not in self._modules:
            module = self.build().to(device)
            module.inner.to(torch.bfloat16 if bf16 else torch.float32)
            self._modules[device, bf16] = module
        with torch.no_grad():
            return self._modules[device, bf16](pictures.to(device)).cpu().numpy()


def _own_settings(transformers: Any, architecture: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Only the architecture's sizes and switches. A general setting could name code to fetch, such as a kernel."""
    own = (
        transformers.AutoConfig.for_model(architecture).to_dict().keys()
        - transformers.PretrainedConfig().to_dict().keys()
    )
    return {name: value for name, value in settings.items() if name in own and not name.startswith("_")}
