"""Verdicts on a design's claims, reached by reading the program that gets printed."""
