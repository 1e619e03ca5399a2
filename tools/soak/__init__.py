"""Checks that memory stays flat while threads call models that come and go."""
