"""Runs PyTorch's own operator database through Sirocco, against eager."""
