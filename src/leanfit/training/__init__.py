"""The population, the loop, losses, optimisers and checkpoints."""
