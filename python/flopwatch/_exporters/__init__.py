"""Sends the figures of each step to TensorBoard, W&B and Prometheus."""
