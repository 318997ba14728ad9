"""Python processes that point their own stdout and stderr at a pump, such as those of `multiprocessing`."""
