"""Renderers. A report reads a result and computes nothing."""
