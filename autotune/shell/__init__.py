"""Reading and editing shell commands without running them. All of it rests on one `Scanner`."""
