"""The step at another scale or layout, from a replay of the recorded one."""
