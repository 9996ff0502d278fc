"""Finding the lines behind the calls that `torch.compile` made, from what it keeps in memory."""
