"""What leaves a run: its saved model and manifest, the quality gate, and published versions."""
