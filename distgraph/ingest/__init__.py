"""Tables to id dictionaries, targets, features and edges, with every cell checked."""
