"""The programs that start another command, such as `srun`, `docker run` and `torchrun`.

For each, this module knows where that command starts, and what becomes of a variable on the way to it.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from autotune.shell.assignments import EXPORT_ITEM
from autotune.shell.environment import UNSET, Environment, Gap, Origin, Setter
from autotune.shell.launchers import PYTHON
from autotune.shell.scanner import NAME, SCRIPT_SUFFIXES
from autotune.shell.traced import UNKNOWN, Traced

SHELL = r"(?:ba|da|k|z)?sh"
STARTS_RANKS = r"torchrun|deepspeed|accelerate|composer|colossalai|fabric|ft_launcher"
RANKS = "torchrun"
"""The `program` of any layer that starts a Python script once for each GPU."""
STEER_SLURM = (
    "SLURM_EXPORT_ENV",
    "SRUN_EXPORT_ENV",
    "SBATCH_EXPORT",
    "SLURM_CONTAINER",
    "PYXIS_CONTAINER_IMAGE",
)
"""The variables that stand for an option with which Slurm may hold others back."""
_PYTHON_VARIABLE = re.compile(r"(?i)python\d*(?:_?(?:bin|exec?|path))?\W*$")
_LAUNCH_MODULE = re.compile(r"[\w.]*\.(?:distributed\.(?:run|launch)|commands\.launch|launcher\.runner)")
_RANK_SWITCHES = re.compile(r"--(?:standalone|use[-_]env|multi[-_]gpu|use[-_]\w+|no[-_]\w+|force_multi|cpu)")
_SCRIPT = re.compile(r"[^-=][^=]*\.py")
_NAMING = re.compile(
    r"-[JoepAwn]|--(?:output|error|partition|with|extra|group|comment|python|input)"
    r"|--[\w-]*(?:name|mounts|prolog|epilog|file|path|dir|image)"
)
"""The options whose value may look like a program."""
_TWO_VALUES = re.compile(r"--?(?:[gp]?mca|prtemca|g?env)")
_JSON_ITEM = r'(,\s*)?"{}"\s*:\s*"([^"]*)"(?(1)|\s*,?)'
_ASSIGNMENT = re.compile(rf"({NAME})=")


@dataclass
class Option:
    name: str
    value: Traced | None
    words: Sequence[Traced]


@dataclass
class Layer:
    """A wrapper with its own options."""

    program: str
    words: Sequence[Traced]
    options: list[Option] = field(default_factory=list)
    head: int = 1
    """How many words its name has, as two in `docker run`."""
    is_python: bool = False
    """Whether what follows it is a Python script or module, and not a command."""
    is_sealed: bool = False
    carriers: list[Traced] = field(default_factory=list)
    """Its words that only set variables or pass them on."""
    workers_env: Environment = field(default_factory=dict)
    """What the workers get that it starts beside the command, as Ray does."""

    def given(self, *names: str) -> list[Option]:
        return [option for option in self.options if option.name in names]

    def carried(self, *names: str) -> Iterator[tuple[Option, Traced]]:
        for option in self.given(*names):
            self.carriers += option.words
            if option.value:
                yield option, option.value


@dataclass(frozen=True)
class _Wrapper:
    passes: Callable[[Layer, Environment], None] = lambda layer, env: None
    subcommands: str = ""
    switches: str | None = None
    """For one that takes an image or a host before the command, its options that have no value."""
    doubts: tuple[str, ...] = ()
    """Its options with which any variable may change."""


def unwrap(
    words: Sequence[Traced], env: Environment, defaults: Sequence[Traced]
) -> tuple[Layer, list[Traced]] | None:
    """Return a command's wrapper and the command that it starts, and change `env` as the wrapper does.

    `defaults` are the options that `srun` takes from the `#SBATCH` lines.
    """
    name, following = words[0].name, "".join(f" {word.text}" for word in words[1:3]) + " "
    if _is_python(words[0]):
        return _python(words)
    if re.fullmatch(STARTS_RANKS, name):
        head = 1 + (name in ("accelerate", "colossalai", "fabric"))
        return _ranks(words, head, env) if head == 1 or following.startswith((" launch ", " run ")) else None
    wrapper = next((wrapper for names, wrapper in _WRAPPERS.items() if re.fullmatch(names, name)), None)
    if not wrapper:
        return _unknown(words, env)
    if not (start := re.match(rf"(?:{wrapper.subcommands}) ", following)):
        return None
    if any(word.text == ":" for word in words):  # `mpirun a : b` starts several programs
        return None
    layer = Layer(name, words, head=1 + len(start[0].split()))
    end = _read_options(layer, words, layer.head, wrapper.switches)
    layer.words = words[:end]
    if name == "srun":
        inherited = Layer(name, defaults)
        _read_options(inherited, defaults, 0, None)
        layer.options[:0] = inherited.given(
            "--export", "--container-image", "--container-name", "--container", "--environment"
        )
    wrapper.passes(layer, env)
    if doubts := layer.given(*wrapper.doubts):
        _add(env, Gap(f"{name} may change it, given {doubts[0].name}"))
    if hidden := layer.given(""):
        _add(env, Gap(f"{hidden[0].words[0]} may hold options of {name}"))
    entrypoint = [
        option.value for option in layer.given("--entrypoint") if option.value and option.value.text
    ]
    return layer, [*entrypoint, *words[end:]]


def is_program(word: Traced) -> bool:
    known = "|".join(
        [PYTHON, SHELL, STARTS_RANKS, *_WRAPPERS, "swift|megatron|axolotl|llamafactory-cli|trl|tune"]
    )
    is_path = word.text.endswith((".py", *SCRIPT_SUFFIXES))
    return not re.search("[=:]", word.text) and bool(is_path or re.fullmatch(known, word.name))


def assign(env: Environment, word: Traced, whole: Sequence[Traced], base: Traced) -> None:
    """Apply `NAME=value`. Its name may be less sure to be there than the word `base`."""
    if (match := _ASSIGNMENT.match(word.text)) and match[1] in env:
        setter = Setter(word, word.cut(match.end()), tuple(whole))
        is_sure = word.cut(0, match.end()).is_sure(base)
        env[match[1]] = (setter,) if is_sure else (*env[match[1]], setter)


def _read_options(layer: Layer, words: Sequence[Traced], at: int, switches: str | None) -> int:
    """Fill in a layer's options, and return the index at which the command starts."""
    while at < len(words):
        word, rest = words[at], words[at + 1 : at + 3]
        name, equals, _ = word.text.partition("=")
        size, value = 1, word.cut(len(name) + 1) if equals else None
        if word.text == "--":
            return at + 1
        if (
            word.is_unknown
            and rest
            and (switches is None or not (is_program(rest[0]) or " " in rest[0].text))
        ):
            if _is_python(word):
                return at
            name = ""
        elif not word.text.startswith("-"):
            if switches is not None:
                return at + 1 + (bool(rest) and rest[0].text == "--")
            if not (name[:1].isdigit() or (equals and layer.program in ("env", "sudo"))):
                return at
            name, value = "=", word
        elif _TWO_VALUES.fullmatch(word.text) and layer.program.startswith("mpi"):
            size, value = 3 - any("=" in each.text for each in rest[:1]), next(iter(rest), None)
        elif attached := re.fullmatch(r"(-[exu])[A-Z].*|(-\w)\d+", word.text):
            name, value = attached[1] or attached[2], word.cut(2)
        elif not equals and rest and not rest[0].text.startswith("-"):
            if switches is None:
                is_switch = layer.program == "env" and name in ("-", "-i", "--ignore-environment")
                is_switch |= is_program(rest[0]) and not _NAMING.fullmatch(name)
            else:
                is_switch = bool(re.fullmatch(switches, name))
            size, value = (1, None) if is_switch else (2, rest[0])
        layer.options.append(Option(name, value, words[at : at + size]))
        at += size
    return at


def _python(words: Sequence[Traced]) -> tuple[Layer, list[Traced]] | None:
    at = 1
    while at < len(words) and re.fullmatch("-[A-Za-z]+.*", words[at].text):
        if re.fullmatch("-[a-zA-Z]*c", words[at].text):
            return None
        at += 1 + (words[at].text in ("-W", "-X"))
    if at == len(words) or words[at].text == "-":  # the program is on its standard input
        return None
    if _LAUNCH_MODULE.fullmatch(words[at].text):
        return _ranks(words, at + 1, {})
    if words[at].is_unknown:
        return _ranks(words, at, {}, "python")
    return Layer("python", words[:at], is_python=True), list(words[at:])


def _ranks(
    words: Sequence[Traced], head: int, env: Environment, program: str = RANKS
) -> tuple[Layer, list[Traced]] | None:
    """Find the script after a launcher's options. If variables hide it, the last of them stands for it."""
    start, hidden = None, None
    for at in range(head, len(words)):
        word, before = words[at], words[at - 1].text
        is_value = before.startswith("-") and "=" not in before and not _RANK_SWITCHES.fullmatch(before)
        if before in ("-m", "--module") or (_SCRIPT.fullmatch(word.text) and not (hidden and is_value)):
            start = at if not word.text.startswith("-") else None
        elif word.is_unknown and not (is_value and (hidden or at < len(words) - 1)):
            hidden = at
        elif not (hidden or is_value or word.text.startswith("-")):
            start = at
        if start:
            break
    if not (start := start or hidden):
        return None
    runs_command = any(re.fullmatch("--no[-_]python", word.text) for word in words[:start])
    layer = Layer(program, words[:start], is_python=not runs_command)
    options = " ".join(word.text for word in layer.words)
    several = re.search(r"--hostfile| -H |--num_nodes|--launcher|--force_multi|@", options)
    if words[0].name == "deepspeed" and several and not re.search(r"--no_ssh\b|--num_nodes[= ]1\b", options):
        gap = Gap("deepspeed gives other hosts only what .deepspeed_env lists", True, file=".deepspeed_env")
        _add(env, gap, but=[name for name in env if name.startswith(("NCCL", "PYTHON", "MV2", "UCX"))])
    if "OMP_NUM_THREADS" in env and re.search("--num.cpu.threads.per.process", options):
        env["OMP_NUM_THREADS"] = (Gap("accelerate sets it to its --num_cpu_threads_per_process"),)
    return layer, list(words[start:])


def _unknown(words: Sequence[Traced], env: Environment) -> tuple[Layer, list[Traced]] | None:
    """Take a script or an unknown variable for a wrapper, if a command that starts Python follows it."""
    if words[0].is_unknown or words[0].text.endswith(SCRIPT_SUFFIXES):
        scripts = [at for at, word in enumerate(words) if _SCRIPT.fullmatch(word.text) or word.text == "-m"]
        for at, word in enumerate(words[1 : scripts[0] + 1] if scripts else (), 1):
            is_script = word.text.endswith((".py", *SCRIPT_SUFFIXES))
            is_value = words[at - 1].text.startswith("-") and not re.search("=|^--$", words[at - 1].text)
            if is_program(word) and not is_value and (not is_script or words[0].is_unknown):
                _add(env, Gap(f"it is not known what {words[0]} does with it"))
                return Layer("", words[:at], is_python=is_script, is_sealed=True), list(words[at:])
    return None


def _is_python(word: Traced) -> bool:
    return bool(re.fullmatch(PYTHON, word.name) or (word.is_unknown and _PYTHON_VARIABLE.search(str(word))))


def _add(env: Environment, gap: Gap, but: Sequence[str] = ()) -> None:
    env.update({name: (*origins, gap) for name, origins in env.items() if name not in but})


def _seal(layer: Layer, env: Environment, gap: Gap, *options: str) -> None:
    """Let only the variables through that one of `options` names or sets."""
    outer, layer.is_sealed = dict(env), True
    env.update(dict.fromkeys(env, (gap,)))
    for option, value in layer.carried(*options):
        if value.text in env:  # without a value outside, it has whatever it had inside
            doubt = not value.is_sure(layer.words[0]) or UNSET in outer[value.text]
            env[value.text] = (*outer[value.text], *[gap] * doubt)
        assign(env, value, option.words, layer.words[0])


def _listed(layer: Layer, env: Environment, *options: str) -> list[str]:
    """Apply lists such as `ALL,A=1,B`, and return the names in them."""
    names = []
    for _, value in layer.carried(*options):
        for item in EXPORT_ITEM.finditer(value.text):
            names.append(item[item.lastindex or 0].partition("=")[0])
            whole = value.cut(item.start() - 1, item.end()) if item.start() else value.cut(0, item.end() + 1)
            is_alone = item[0] == value.text  # and an empty list would mean something else
            word = value.cut(*item.span(item.lastindex or 0))
            assign(env, word, [] if is_alone else [whole], layer.words[0])
    return names


def _env(layer: Layer, env: Environment) -> None:
    if layer.program == "sudo" or layer.given("-", "-i", "--ignore-environment"):
        _seal(layer, env, Gap(f"{layer.program} clears the environment", only_drops=True))
    for option, value in layer.carried("-u", "--unset", "="):
        if option.name == "=":
            assign(env, value, [value], layer.words[0])
        elif value.text in env:
            env[value.text] = (UNSET,)


def _slurm(layer: Layer, env: Environment) -> None:
    layer.options = [o for o in layer.options if o.name != "--export" or o is layer.given("--export")[-1]]
    outer = dict(env)
    for name in STEER_SLURM:
        if any(isinstance(each, Setter) and each.value.text != "ALL" for each in env.get(name, ())):
            _add(env, Gap(f"the script sets {name}"))
    if names := _listed(layer, env, "--export"):
        if any(UNKNOWN in name for name in names):
            _add(env, Gap("a variable holds the list for --export"))
        elif "ALL" in map(str.upper, names):  # with which the caller's own value may win
            for name, origins in outer.items():
                earlier = (each for each in origins if isinstance(each, Setter) and each not in env[name])
                env[name] = (*earlier, *env[name])
        else:
            layer.is_sealed = True
            _add(env, Gap(f"{layer.program} has a list for --export", only_drops=True), but=names)
    if images := layer.given("--container-image", "--container-name"):
        lists = list(layer.carried("--container-env"))
        named = [name for _, value in lists for name in value.text.split(",")]
        own = [option.words[-1] for option in images if option.words[-1] in layer.words]
        after = lists[-1][1] if lists else own[0] if own else layer.words[0]
        gap = Gap("the image's own value wins", option="--container-env", after=after, extends=bool(lists))
        _add(env, gap, but=[name for name in named if UNSET not in env.get(name, ())])


def _mpi(layer: Layer, env: Environment) -> None:
    """Open MPI gives other hosts only what `-x` names. MPICH and Intel MPI have no such option."""
    listed = layer.given("-x")
    gap = Gap(
        f"{layer.program} may not give it to other hosts",
        True,
        "-x" if listed else "",
        listed[-1].words[-1] if listed else None,
    )
    passed = []
    for option, value in layer.carried("-x", "-genv", "-env", "--genv", "--env"):
        if option.words[2:] and value.text in env:
            env[value.text] = (Setter(value, option.words[2], tuple(option.words)),)
        assign(env, value, option.words, layer.words[0])
        passed += [value.text.partition("=")[0]] if value.cut(0, 1).is_sure(layer.words[0]) else []
    _add(env, gap, but=passed)


def _docker(layer: Layer, env: Environment) -> None:
    listed = layer.given("-e", "--env")
    after = listed[-1].words[-1] if listed else layer.words[layer.head - 1]
    _seal(layer, env, Gap("a container has its own environment", False, "-e", after), "-e", "--env")


def _apptainer(layer: Layer, env: Environment) -> None:
    layer.is_sealed = True
    _add(env, Gap("the image's own value wins"))
    _listed(layer, env, "--env")


def _ray(layer: Layer, env: Environment) -> None:
    reason = "a Ray job has the cluster's environment and the `env_vars` of its runtime environment"
    gap, found = Gap(reason), dict[str, tuple[Origin, ...]]()
    if files := [option.value for option in layer.given("--runtime-env") if option.value]:
        gap = Gap(reason, file=str(files[-1]).rpartition("/")[2])
    elif not layer.given("--runtime-env-json"):
        gap = Gap(reason, option="--runtime-env-json", after=layer.words[layer.head - 1])
    for _, value in layer.carried("--runtime-env-json"):
        table = re.search(r'"env_vars"\s*:\s*\{', value.text) or re.match(r"\s*\{", value.text)
        if table and _is_json(value.text.replace(UNKNOWN, "0")):
            option = "env_vars" if "env_vars" in table[0] else "runtime_env"
            gap = Gap(reason, option=option, after=value.cut(table.end() - 1), extends=True)
            for name in env:
                for item in re.finditer(_JSON_ITEM.format(re.escape(name)), value.text):
                    word = value.cut(*item.span())
                    found[name] = (Setter(word, value.cut(*item.span(2)), (word,)),)
    _seal(layer, env, gap)
    env.update(found)
    layer.workers_env = dict(env)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _elsewhere(layer: Layer, env: Environment) -> None:
    _seal(layer, env, Gap(f"{layer.program} does not pass it on"))


def _may_set(layer: Layer, env: Environment) -> None:
    _add(env, Gap(f"{layer.program} may change it"))


_DOCKER_SWITCHES = r"-[itdP]+|--(?:rm|init|privileged|detach|interactive|tty|read-only|publish-all|no-[\w-]+)"
_APPTAINER_SWITCHES = (
    r"-[ecCfwpiun]+|--(?:nv|nvccli|rocm|cleanenv|contain|containall|compat|fakeroot|writable(?:-tmpfs)?|userns"
    r"|no-(?:home|init|umask|eval|privs)|pid|ipc|net|sharens|unsquash)"
)
_WRAPPERS = {
    "exec|command|time|nohup|nice|ionice|stdbuf|setsid|timeout|numactl|taskset": _Wrapper(),
    "ncu|rocprof|salloc": _Wrapper(),
    "nsys": _Wrapper(subcommands=" profile", doubts=("-e", "--env-var", "-n", "--inherit-environment")),
    "uv|poetry": _Wrapper(subcommands=" run", doubts=("--env-file",)),
    "conda|mamba|micromamba|pixi|pdm|pipenv": _Wrapper(_may_set, " run"),
    "horovodrun|aprun|jsrun|ibrun|shifter|qsub|bsub": _Wrapper(_may_set),
    "env|sudo": _Wrapper(_env, doubts=("-S", "--split-string")),
    "srun|sbatch": _Wrapper(
        _slurm, doubts=("--container", "--environment", "--task-prolog", "--export-file")
    ),
    r"mpirun|mpiexec(?:\.hydra)?": _Wrapper(_mpi),
    "docker|nvidia-docker|podman|podman-hpc|nerdctl": _Wrapper(_docker, " run| exec", _DOCKER_SWITCHES),
    "apptainer|singularity": _Wrapper(_apptainer, " exec| run", _APPTAINER_SWITCHES),
    "enroot": _Wrapper(_docker, " start", "-[rw]+|--root|--rw"),
    "ssh": _Wrapper(_elsewhere, switches="-[46AaCfgKkMNnqsTtvXxYy]+"),
    "pdsh": _Wrapper(_elsewhere),
    "ray": _Wrapper(_ray, " job submit"),
}
