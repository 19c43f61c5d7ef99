"""What is particular to an inference server."""
