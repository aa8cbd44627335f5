"""Counts what torch.compile has compiled, by replaying Dynamo's graphs on fake tensors."""
