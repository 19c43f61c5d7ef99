"""The quick way through a long trace: its events differ in a few numbers, so each shape is decoded only once."""
