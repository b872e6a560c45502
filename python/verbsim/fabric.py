"""A private fabric, and commands on its nodes."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from typing import Any, Union

from verbsim.counters import Counters, parse

Word = Union[str, "os.PathLike[str]"]
Option = Union[Word, int, None, Sequence[str]]

# The fabric lives as long as this command, which ends when our end of its stdin closes. So
# nothing is left even if this process is killed.
_KEEPER = 'printf "%s\\n" "$VERBSIM_FABRIC"; read -r _; exit 0'
_MEMBERSHIP = ("VERBSIM_FABRIC", "VERBSIM_NODE", "VERBSIM_RUN")


class VerbsimError(RuntimeError):
    """The `verbsim` command failed. The message is its own."""


def executable() -> str:
    """The path of the `verbsim` command: the one installed with this package, or else on PATH."""
    places = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    beside = [place for place in places if __file__.startswith(os.path.dirname(place) + os.sep)]
    found = shutil.which("verbsim", path=os.pathsep.join([*beside, *os.get_exec_path()]))
    if found is None:
        raise VerbsimError("the verbsim command is not on PATH")
    return found


def _flags(options: Mapping[str, Option]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, (list, tuple)):
            flags.extend(f"{flag}={item}" for item in value)
        elif value is not None and value is not False:
            flags.append(f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return flags


def _outside(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in _MEMBERSHIP}


class Fabric:
    """A fabric that nothing else can see. It ends at `close` or at the end of a `with` block.

    Each keyword is an option of `verbsim run`: `Fabric(link="roce", hosts=4, fault=["drop=1%"])`.
    """

    def __init__(self, **options: Option) -> None:
        self._executable = executable()
        self._started: list[subprocess.Popen[str]] = []
        self._keeper = subprocess.Popen(
            [self._executable, "run", "--quiet", *_flags(options), "--", "/bin/sh", "-c", _KEEPER],
            env=_outside(os.environ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        line = self._keeper.stdout.readline() if self._keeper.stdout else b""
        self._directory = os.fsdecode(line.removesuffix(b"\n"))
        if not self._directory:
            self.close()

    def start(
        self,
        command: Sequence[Word],
        *,
        node: str | None = None,
        env: Mapping[str, str] | None = None,
        **popen: Any,
    ) -> subprocess.Popen[str]:
        """Starts a command on a node, by default the first. Other keywords go to `Popen`.

        The process is the command's own. Its process group is killed when the fabric closes.
        """
        if isinstance(command, str):
            raise TypeError("a command is a list of words, not one string")
        place = [] if node is None else [f"--node={node}"]
        process = subprocess.Popen(
            [self._executable, "run", *place, "--", *command],
            env=self._environment(os.environ if env is None else env),
            text=True,
            start_new_session=True,
            **popen,
        )
        self._started.append(process)
        return process

    def run(
        self,
        command: Sequence[Word],
        *,
        node: str | None = None,
        timeout: float | None = 60,
        check: bool = True,
        **popen: Any,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end and captures its stdout. Failure raises, unless not `check`."""
        process = self.start(command, node=node, **{"stdout": subprocess.PIPE, **popen})
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            _end(process)
        result = subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        if check:
            result.check_returncode()
        return result

    def add_fault(self, spec: str) -> None:
        """Adds a fault, spelled as for `--fault`."""
        self.verbsim("fault", "add", spec)

    def clear_faults(self) -> None:
        """Removes every fault."""
        self.verbsim("fault", "clear")

    def counters(self) -> Counters:
        """What the fabric has carried so far."""
        return parse(self.verbsim("stat", "--json"))

    def verbsim(self, *words: Word) -> str:
        """Runs any subcommand against this fabric and returns its output."""
        result = subprocess.run(
            [self._executable, *words],
            env=self._environment(os.environ),
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            raise VerbsimError(result.stderr.strip())
        return result.stdout

    def close(self) -> None:
        """Kills the commands that still run and ends the fabric. Raises if the run failed."""
        while self._started:
            _end(self._started.pop())
        if self._keeper.returncode is None:
            _, stderr = self._keeper.communicate()
            if self._keeper.returncode != 0:
                cause = stderr.decode(errors="replace").strip()
                raise VerbsimError(cause or f"the fabric ended with {self._keeper.returncode}")

    def __enter__(self) -> Fabric:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _environment(self, base: Mapping[str, str]) -> dict[str, str]:
        environment = _outside(base)
        # Scripts start their own peers with `verbsim run --node`.
        path = [*os.get_exec_path(environment), os.path.dirname(self._executable)]
        return {**environment, "PATH": os.pathsep.join(path), "VERBSIM_FABRIC": self._directory}


def _end(process: subprocess.Popen[str]) -> None:
    # Once it has been waited for, its number may be someone else's.
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with process:
        pass
