"""The parts of training several tasks in one run."""
