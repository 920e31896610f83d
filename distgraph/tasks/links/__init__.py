"""What the tasks that are judged on held-out edges share."""
