"""The table network and its inputs."""
