"""Shard actors and DDP workers on Ray. Nothing else imports Ray."""
