"""What a run shows of itself: Prometheus metrics, progress and results."""
