"""A preset in the idiom of each launcher and framework."""
