"""report.html: one file without scripts or outside resources, drawn from an output's files."""
