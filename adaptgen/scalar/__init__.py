"""From sympy's scalar expressions to derivatives and to array-program expressions."""
