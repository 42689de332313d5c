"""Tiny models, their data, and the loop from the manual."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

import leanfit


def mlp(*widths, seed=0):
    torch.manual_seed(seed)
    widths = widths or (6, 16, 16, 3)
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def data(*shape, classes=3, seed=1):
    generator, shape = torch.Generator().manual_seed(seed), shape or (24, 6)
    return torch.randn(shape, generator=generator), torch.randint(classes, shape[:1], generator=generator)


def attach(model, *parts, optimizer=None, steps=None, **options):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    return leanfit.Recipe(*parts).attach(model, optimizer, steps, **{"seed": 0, **options})


def train(run, batch, steps=1, loss=F.cross_entropy, model=None):
    for _ in range(steps):
        x, y = run.augment(batch)
        run.optimizer.zero_grad()
        (loss((model or run.model)(x), y) + run.penalty()).backward()
        run.optimizer.step()


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def hooks(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


def tiny_bert(**options):
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(vocab_size=20, max_position_embeddings=8, num_labels=3, **sizes, **options)
    return BertForSequenceClassification(config)
