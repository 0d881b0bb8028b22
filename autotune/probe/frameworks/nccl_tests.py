"""NVIDIA's benchmarks of single collectives."""

from autotune.probe.frameworks.base import Edits, Framework


class NcclTests(Framework):
    name = title = "nccl-tests"
    logging = "-b and -e, so that it prints at least one size"
    takes_options = (
        r"[ /](?:all_reduce|all_gather|reduce_scatter|alltoallv?|broadcast|reduce|sendrecv|gather|scatter"
        r"|hypercube)_perf(?:_mpi)? "
    )

    def override(self, edits: Edits) -> None:
        if "0" in (edits.call.get("-c"), edits.call.get("--check")):
            edits.warn("With -c 0, nccl-tests does not check its results, so wrong ones go unseen.")
