"""Stand-ins for the programs of a launch script, which treat variables as the real ones do."""

import shutil
import subprocess

NAMES = ("NCCL_A", "NCCL_B", "NCCL_GONE", "NCCL_OTHER")
_IMAGE = "NCCL_A=image NCCL_GONE=image"  # what a container image sets
_REPORT = f"""report() {{
  printf '%s\\1' "$@" >&3; printf '\\2' >&3
  for name in {" ".join(NAMES)}; do printf '%s\\1' "${{!name-(unset)}}" >&3; done; printf '\\3' >&3
}}
"""
_OPTIONS = """keep=(); while [[ $1 == -* ]]; do case $1 in
  -x|-e|--env) [[ $2 == *=* ]] && keep+=("$2") || { [[ -v $2 ]] && keep+=("$2=${!2}"); }; shift;;
  --env-file) keep=($(<"$2") "${keep[@]}"); shift;;
  -np|--gpus|-v|--bind) shift;;
  --mca) shift 2;;
esac; shift; done
"""
_RANKS = 'while [[ $1 == -* ]]; do [[ $1 == --standalone ]] || shift; shift; done; report "$@"'
_STUBS = {
    "python": '[[ $1 == -u ]] && shift; report "$@"',
    "swift": 'report swift "$@"',
    "torchrun": _RANKS,
    "deepspeed": _RANKS,
    "accelerate": f"shift; {_RANKS}",
    "srun": f"""keep=() named=() clear= image=
[[ $SLURM_EXPORT_ENV == NONE ]] && clear=-i
while [[ $1 == -* ]]; do case $1 in
  --export=*) IFS=, read -ra items <<<"${{1#*=}}"; clear=-i
    for item in "${{items[@]}}"; do case $item in
      ALL) clear=;; NONE) ;; *=*) keep+=("$item");; *) [[ -v $item ]] && keep+=("$item=${{!item}}");;
    esac; done;;
  --container-image) image="{_IMAGE}"; shift;;
  --container-env=*) IFS=, read -ra items <<<"${{1#*=}}"; named+=("${{items[@]}}");;
  -N) shift;;
esac; shift; done
for name in "${{named[@]}}"; do
  [[ -v $name && ! $clear || " ${{keep[*]}}" == *" $name="* ]] && image=${{image/$name=image/}}
done
exec env $clear PATH="$PATH" "${{keep[@]}}" $image "$@"
""",
    "sbatch": '[[ $1 ]] && exec bash "$@" || exec bash',
    "mpirun": _OPTIONS + 'exec env -i PATH="$PATH" "${keep[@]}" "$@"',
    "docker": f'shift; {_OPTIONS}shift; exec env -i PATH="$PATH" {_IMAGE} "${{keep[@]}}" "$@"',
    "apptainer": f'shift; {_OPTIONS}shift; exec env {_IMAGE} "${{keep[@]}}" "$@"',
    "ssh": 'shift; exec env -i PATH="$PATH" bash -c "${*:-bash}"',
    "pdsh": 'shift 2; exec env -i PATH="$PATH" bash -c "$*"',
    "sudo": '[[ $1 == -u ]] && shift 2; exec env -i PATH="$PATH" "$@"',
    "singularity": f'shift; {_OPTIONS}shift; exec env -i PATH="$PATH" {_IMAGE} "${{keep[@]}}" "$@"',
    "conda": 'shift 3; NCCL_A=conda exec "$@"',
    "uv": 'shift; while [[ $1 == -* ]]; do shift; done; exec "$@"',
    "ray": """keep=() item='"(NCCL_[A-Z]+)": "([^"]*)"'
while [[ $1 != -- ]]; do
  json=$1
  while [[ $json =~ $item ]]; do
    keep+=("${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"); json=${json#*"$BASH_REMATCH"}
  done
  shift
done; shift; exec env -i PATH="$PATH" "${keep[@]}" "$@"
""",
}


def install(folder):
    folder.mkdir()
    for name in ("bash", "env", "cat", "tee", "dirname", "nohup", "timeout"):
        (folder / name).symlink_to(shutil.which(name))
    for name, body in _STUBS.items():
        (folder / name).write_text(f"#!{shutil.which('bash')}\n{_REPORT}{body}\n")
        (folder / name).chmod(0o755)
    return folder


def started(stubs, script, **env):
    """Runs a script with only the stubs on PATH, and returns each program's arguments and variables."""
    outside = {"NCCL_A": "outside", "NCCL_GONE": "outside", "PATH": str(stubs), **env}
    command = [stubs / "bash", "-c", 'exec bash "$0" 3>&1 >/dev/null', script]
    done = subprocess.run(
        command, cwd=script.parent, env=outside, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert (done.returncode, done.stderr) == (0, b""), script.read_text()
    programs = (each.split("\2") for each in done.stdout.decode().split("\3")[:-1])
    return [
        (words.split("\1")[:-1], dict(zip(NAMES, values.split("\1"), strict=False)))
        for words, values in programs
    ]
