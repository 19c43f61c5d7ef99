"""The folder that `commscope record` puts on the job's PYTHONPATH. Every module in it becomes a top-level one there."""
