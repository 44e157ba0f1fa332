"""The page's sections by name, in the order in which they run."""

from reporting import accuracy, counts, cpu_timings, overheads

SECTIONS = {
    "layer-bytes": counts.LAYER_BYTES,
    "block-bytes": counts.BLOCK_BYTES,
    "compile": overheads.COMPILE,
    "host-time": overheads.HOST_TIME,
    "first-step": overheads.FIRST_STEP,
    "step": cpu_timings.STEP,
    "casts": cpu_timings.CASTS,
    "loss": cpu_timings.LOSS,
    "memory": cpu_timings.MEMORY,
    "fashion-mnist": accuracy.FASHION_MNIST,
    # Last, because it alone loads PyTorch and its threads into this process.
    "fine-tuning": accuracy.FINE_TUNING,
}
