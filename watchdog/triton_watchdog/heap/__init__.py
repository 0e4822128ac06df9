"""What the heap sampler (`watchdog/heap_sampler`) measures: reading its table, and what that says."""
