"""How much a figure changed, and how sure that is."""
