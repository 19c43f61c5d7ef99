"""Chrome trace JSON and its dialects: PyTorch (Kineto), XLA and plain traces."""
