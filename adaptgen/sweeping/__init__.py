"""Many runs of one scenario: what varies, the compiled batches, where they run, and what comes of them."""
