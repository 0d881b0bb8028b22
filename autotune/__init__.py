"""Find the runtime flags that make a training job faster."""
