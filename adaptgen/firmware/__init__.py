"""Generated C on its way to a board: packages, a self-test, and running it on an emulated core."""
