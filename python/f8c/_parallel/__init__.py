"""Float8 under PyTorch's own FSDP2 and tensor parallelism."""
