import torch
from torch import nn

import leanfit


def pruned(model, sparsity=0.9, pattern="weight"):
    for norm in model.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            for tensor, low in ((norm.running_mean, -1), (norm.running_var, 0.5), (norm.weight, 0.5), (norm.bias, -1)):
                tensor.data.uniform_(low, 1.5)
    leanfit.prune(model, sparsity, pattern)
    return model.eval()


def mlp(width=300):
    torch.manual_seed(0)
    hidden = nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.GELU(), nn.Dropout(0.5)
    return nn.Sequential(nn.Linear(200, width), nn.ReLU(), *hidden, nn.Linear(width, 7))


class Residual(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, width, 5, 2, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(2))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 5))

    def forward(self, x):
        x = self.stem(x)
        out = self.norms[1](self.second(self.norms[0](self.first(x)).relu()))
        out += x
        return self.head(torch.relu(out))
