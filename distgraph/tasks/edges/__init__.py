"""The parts of edge classification and regression."""
