"""Exact mathematics on sympy expressions, with no knowledge of models or programs."""
