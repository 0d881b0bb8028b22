"""Step times and losses from the lines that training frameworks print."""
