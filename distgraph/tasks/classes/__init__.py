"""Labels, metrics and baselines for tasks that classify."""
