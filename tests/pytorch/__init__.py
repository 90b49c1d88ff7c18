"""The tests of PyTorch's files. PyTorch has an environment of its own, in which only the exporting is done."""
