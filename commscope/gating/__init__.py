"""The CI gate: limits, the checks against them, and one verdict."""
