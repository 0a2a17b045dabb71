"""Compiling generated code and running it against the plant."""
