"""Capture: recording a call of a Python function, and replaying it under guards."""
