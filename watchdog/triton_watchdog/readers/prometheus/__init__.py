"""The history that Prometheus, Thanos or Mimir holds of a fleet, as traces."""
