"""Under `record`: finding the steps of a job that was not written for it."""
