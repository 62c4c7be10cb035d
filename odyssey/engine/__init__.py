"""Unroll any step function over time, and differentiate it. The engine knows no cell and no network."""
