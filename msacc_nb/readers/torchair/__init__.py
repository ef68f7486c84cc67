"""TorchAir."""
