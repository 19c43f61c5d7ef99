"""Reads the step logs of a monitored run, finds its incidents, and accounts for its time."""
