"""Many runs from one file: systems, settings and seeds, compared on validation data."""
