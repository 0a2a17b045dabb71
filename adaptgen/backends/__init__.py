"""Printers from the array program to C and to numpy."""
