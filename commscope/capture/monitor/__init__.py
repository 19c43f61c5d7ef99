"""Watching a job for its whole life: a few numbers each step, and a trace only when something has changed."""
