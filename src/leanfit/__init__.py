"""Regularise neural networks, and see what each regularizer bought."""
