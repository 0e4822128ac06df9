"""The heap sampler on a real Triton: what it names, what it costs, and that it harms nothing."""
