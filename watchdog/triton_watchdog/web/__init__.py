"""What people and Prometheus read: the metrics, the API and the page."""
