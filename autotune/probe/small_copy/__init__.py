"""Planning the small copy of a job: its first few layers, in the same layout and with fewer micro-batches."""
