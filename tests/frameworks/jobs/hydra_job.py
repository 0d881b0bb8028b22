"""A Hydra job whose printed step times follow from its config."""

import os

import hydra


@hydra.main(version_base=None)
def main(config):
    print(f"width={config.model.width!r} workers={config.data.workers!r} fused={config.fused!r}")
    ms = 1000 - 100 * (config.data.workers == 4) - 100 * (config.fused is True)
    for _ in range(8):
        print(f"took {ms + int(os.environ.get('AUTOTUNE_PROBE', 0)) * 7 % 5} ms")


main()
