"""Figures about a law or its data that come from theory, to compare with what a generated step does."""
