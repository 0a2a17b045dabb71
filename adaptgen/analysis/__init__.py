"""Figures about a law that come from theory, to compare with what its generated step does."""
