"""Cells over time, direction, depth and grids."""
