"""A study as an HTML page or a short Markdown summary."""
