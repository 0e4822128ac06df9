"""What the watchdog costs. From the root of the checkout: python -m benchmarks.overhead [FIGURE]..."""
