"""What a worker can keep on its GPU, in torch's own operators, so that it also runs on a CPU."""
