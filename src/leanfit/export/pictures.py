"""A batch of pictures as ONNX: its views, the convolutional network, and a backbone."""

import logging
import warnings
from contextlib import ExitStack

import numpy as np
import torch

from leanfit.errors import import_extra
from leanfit.export.graph import Value
from leanfit.networks.backbone import Backbone
from leanfit.networks.convolution import ConvNetwork


def viewed(pixels: Value, move: np.ndarray, height: int, width: int) -> Value:
    """One of `geometry.views`, which only shift and mirror. `pixels` are (pictures, channels, height, width)."""
    for axis, length, (side, shift) in ((3, width, move[0, [0, 2]]), (2, height, move[1, 1:])):
        if (side, shift) != (1, 0):
            pixels = pixels.take((np.arange(length)[:: int(side)] + shift).clip(0, length - 1), axis)
    return pixels


def logits(pixels: Value, network: ConvNetwork) -> Value:
    graph, units = pixels.graph, (pixels - network.centre) / network.spread
    for weight, bias, pools in zip(network.weights, network.biases, network.pools, strict=False):
        units = graph.op("Conv", units, weight, bias, pads=[1] * 4, strides=[weight.shape[2] - 2] * 2)
        if pools:
            units = graph.op("MaxPool", units, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        units = graph.op("Relu", units)
    return graph.op("Flatten", graph.op("GlobalAveragePool", units)) @ network.weights[-1].T + network.biases[-1]


def backbone_features(views: list[Value], backbone: Backbone, height: int, width: int) -> Value:
    """The mean over the views, which pass through the backbone as one batch."""
    import_extra("onnxscript", "onnx")
    graph = views[0].graph
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        log = logging.getLogger("torch.onnx")  # It lists the torchvision operators that it does without.
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        program = torch.onnx.export(
            backbone.build().eval(), (torch.zeros(2, 3, height, width),), dynamo=True, verbose=False,
            dynamic_shapes=[{0: "rows"}], opset_version=graph.opset,
        )  # fmt: skip
    assert program is not None
    features = graph.call(program.model_proto, graph.op("Concat", *views, axis=0))
    n_features = program.model_proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    by_view = graph.op("Reshape", features, graph.constant([len(views), -1, n_features], np.int64), dtype=np.float32)
    return graph.op("ReduceMean", by_view, graph.constant([0], np.int64), dtype=np.float32, keepdims=0)
