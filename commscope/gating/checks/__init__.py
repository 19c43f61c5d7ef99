"""The checks: budgets and regressions, with their causes and doubts."""
