"""Pure functions of tables, in four stages: reduce each source, join the ranks, fetch detail, and write the result."""
