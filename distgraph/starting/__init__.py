"""`distgraph init`: from a folder of files to a summary and a config."""
