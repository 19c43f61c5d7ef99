"""SQL over a run: its tables, and DuckDB."""
