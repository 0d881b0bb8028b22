"""Reading and editing shell commands without running them.

There are two readers, since they must fail in opposite ways. `Scanner` reads any text once from top to
bottom, so that lint can point at the unclosed quote, the line of csh or the assignment that nothing reaches.
`syntax` and `interpreter` refuse such text and see only what may run, so that no edit rests on a guess.
"""
