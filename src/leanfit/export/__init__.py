"""A table model as one ONNX file."""
