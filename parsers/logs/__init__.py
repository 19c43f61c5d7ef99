"""Logs, which hold calls and timeouts but no device time: HCCL, NCCL and the PyTorch flight recorder."""
