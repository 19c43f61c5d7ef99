"""What PyTorch, its backends and the launcher print on standard error as a job hangs or fails."""
