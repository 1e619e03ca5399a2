"""Holds Sirocco to eager PyTorch on random programs."""
