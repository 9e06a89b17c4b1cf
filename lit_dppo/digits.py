"""Writes figures so that they read well at any size."""

import math


def three_digits(value: float, decimals: int = 0) -> str:
    """At least three significant digits, and at least `decimals` places: 0.00123, 12.3, 6,279."""
    if not math.isfinite(value):
        return str(value)
    scientific = f"{value:.2e}"
    exponent = int(scientific.partition("e")[2])  # after rounding, so that 99.96 is 100
    if not -5 < exponent < 12:
        return scientific
    return f"{value:,.{max(decimals, 2 - exponent)}f}"
