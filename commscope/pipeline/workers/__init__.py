"""Who reads and joins: local processes or a Dask cluster, and the tasks that they are given."""
