flags:
  gc_after_compile:
    description: The generation that Python's garbage collector collects after each compilation.
    arg: --gc-after-compile {value}
    values: [off, 1, 2]
    numerics: none
    affects: [startup, memory]
