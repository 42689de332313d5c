"""numba kernels, each tested against a few lines of PyTorch."""
