"""Gets a graph for each call of a block, from Dynamo or from the user's torch.compile."""
