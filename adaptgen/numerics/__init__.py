"""Numerical methods, each written once as a function that builds an array program."""
