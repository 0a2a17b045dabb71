"""The slots of `Model.adapt`. A slot says what it adds to one minimisation, and `design` writes the step."""
