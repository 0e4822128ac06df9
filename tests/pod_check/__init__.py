"""What scripts/pod-check runs."""
