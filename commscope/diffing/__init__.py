"""What changed between two runs, and whether the gate would call it noise."""
