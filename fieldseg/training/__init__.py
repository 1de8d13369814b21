"""Samples, simulated landscapes, the training loop and the metrics."""
