"""Runs the bundle that `tools/dev gpu-bundle` packs."""
