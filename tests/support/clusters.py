"""Real Ray and Slurm clusters on one machine. Tests and benchmarks start neither in any other way.

A default Ray head contacts the cloud's metadata address and Ray's statistics server, and `ray stop` ends
processes by name. So all of it runs in a `Sandbox`, which has loopback only and its own process ids:

    with Sandbox() as sandbox:
        ray = RayCluster(sandbox, head={"num_cpus": 1})
        sandbox.run([sys.executable, "script.py", ray.address])
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

_REAP_UNTIL_EOF = "import os, signal as s; s.signal(s.SIGCHLD, s.SIG_IGN); print(flush=True); os.read(0, 1)"
_SERVE_RAY = """
import json, os, sys
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
from ray.cluster_utils import Cluster
cluster, inherited, shared = Cluster(), dict(os.environ), {}
for line in sys.stdin:
    options = json.loads(line)
    env = inherited | options.pop("env", {})
    os.environ.clear()
    os.environ.update({name: value for name, value in env.items() if value is not None} | shared)
    node = cluster.add_node(include_dashboard=False, **options)
    shared = {name: value for name, value in os.environ.items() if name.startswith("RAY_AUTH_")}
    pids = [entry.process.pid for entries in node.all_processes.values() for entry in entries]
    print(json.dumps([cluster.address, pids]), file=answers, flush=True)
"""


def wait_for(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class Sandbox:
    """Network, process and mount namespaces. Leaving it ends all that was started in it."""

    def __enter__(self):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *as_root, "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot create namespaces here")
        self.folder = Path(tempfile.mkdtemp(prefix="at-", dir="/tmp"))  # socket paths must be short
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": str(self.folder),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        self._holder = subprocess.Popen(
            [*unshare, sys.executable, "-c", _REAP_UNTIL_EOF], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        (self._init,) = psutil.Process(self._holder.pid).children()
        self._namespace = os.readlink(f"/proc/{self._init.pid}/ns/pid")
        as_root = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self._enter = ["nsenter", f"--target={self._init.pid}", *as_root, "--net", "--pid", "--mount"]
        self._started = []
        # Slurm's name look-ups fail without a second address.
        self.run(["sh", "-c", "ip link set lo up && ip addr add 127.0.0.2/8 dev lo"])
        return self

    def __exit__(self, *_):
        self._holder.communicate()  # when its first process ends, the kernel kills the rest
        for process in self._started:
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, command, cwd=None, env=None, **options):
        """The Popen is of a wrapper that passes on the exit code, but not signals: see `process_of`."""
        # The mount namespace must be entered before the folder is looked up.
        inside = ["env", f"--chdir={cwd or self.folder}", *map(str, command)]
        process = subprocess.Popen([*self._enter, *inside], env=self.env | (env or {}), text=True, **options)
        self._started.append(process)
        return process

    def run(self, command, cwd=None, env=None, code=0, timeout=300):
        """Like `subprocess.run`. It checks the exit code, unless `code` is None."""
        process = self.start(command, cwd, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=timeout)
        assert code in (None, process.returncode), f"exit code {process.returncode}\n{out}{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def process_of(self, started):
        return wait_for(psutil.Process(started.pid).children, "the command to start")[0]

    def processes(self, containing=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                ours = os.readlink(f"/proc/{process.pid}/ns/pid") == self._namespace
                if ours and process.cmdline() and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def small_disk(self, megabytes):
        """A tmpfs, as its path inside the sandbox and its path from outside."""
        path = Path(tempfile.mkdtemp(dir=self.folder))
        self.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path])
        return path, Path(f"/proc/{self._init.pid}/root{path}")


class RayCluster:
    """A node takes the options of `ray.cluster_utils.Cluster.add_node`, and `env`, where None unsets."""

    def __init__(self, sandbox, head=None):
        self.sandbox = sandbox
        self._pids = {}
        with (sandbox.folder / "ray.log").open("w") as log:
            self._server = sandbox.start(
                [sys.executable, "-c", _SERVE_RAY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        self.add_node("head", **(head or {"num_cpus": 0}))

    def add_node(self, name, **options):
        print(json.dumps({"node_name": name, **options}), file=self._server.stdin, flush=True)
        answer = self._server.stdout.readline()
        assert answer, (self.sandbox.folder / "ray.log").read_text()
        self.address, self._pids[name] = json.loads(answer)

    def kill_node(self, name):
        """SIGKILL for Ray's daemons on that node, and not for what they started."""
        self.sandbox.run(["sh", "-c", f"kill -KILL {' '.join(map(str, self._pids.pop(name)))}"], code=None)


class SlurmCluster:
    """The nodes n1 and n2. Run `sbatch` and the like through the sandbox."""

    PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")

    def __init__(self, sandbox):
        self.sandbox = sandbox
        folder = sandbox.folder / "slurm"
        for name in ("state", "n1", "n2"):
            (folder / name).mkdir(parents=True)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        node = "NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2"
        settings = [
            "ClusterName=test",
            f"SlurmctldHost={socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmUser=root",
            f"AuthInfo=socket={folder}/munge.socket,cred_expire=10",  # a requeued job waits that long
            f"StateSaveLocation={folder}/state",
            f"SlurmdSpoolDir={folder}/%n",
            f"SlurmctldPidFile={folder}/slurmctld.pid",
            f"SlurmdPidFile={folder}/%n.pid",
            f"SlurmctldLogFile={folder}/slurmctld.log",
            f"SlurmdLogFile={folder}/%n.log",
            "ProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none",
            "MpiDefault=none",
            "SlurmdParameters=config_overrides",
            "SchedulerParameters=sched_interval=1,batch_sched_delay=0",
            f"NodeName=n1 {node} Port=17001",
            f"NodeName=n2 {node} Port=17002",
            "PartitionName=main Nodes=n1,n2 Default=YES State=UP",
        ]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
        sandbox.env["SLURM_CONF"] = str(folder / "slurm.conf")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        sandbox.start(["munged", "-F", "--force", f"--socket={folder}/munge.socket", *files], **quiet)
        wait_for((folder / "munge.socket").exists, "munge")
        for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "n1"], ["slurmd", "-D", "-N", "n2"]):
            sandbox.start(daemon, **quiet)
        wait_for(lambda: self.ask("sinfo", "-h", "-o", "%t %D") == "idle 2", "two idle nodes")

    def ask(self, *command):
        return self.sandbox.run(command, code=None).stdout.strip()

    def job_state(self, job):
        return self.ask("squeue", "-h", "--states=all", "-j", job, "-o", "%T")
