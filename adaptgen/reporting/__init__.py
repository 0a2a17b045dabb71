"""Derivations, verdicts and simulations as text, LaTeX and plots."""
