"""This package chooses launches and draws the conclusion from them. It is pure: it does no I/O."""
