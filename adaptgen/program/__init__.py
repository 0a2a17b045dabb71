"""The array program: the one form in which a step is written, printed and verified."""
