"""From a Model to a Design: the law, the step's program and the claims made for it."""
