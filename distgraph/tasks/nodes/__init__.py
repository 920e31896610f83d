"""What the tasks on labelled nodes share."""
