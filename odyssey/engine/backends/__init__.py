"""Implementations of the time loop."""
