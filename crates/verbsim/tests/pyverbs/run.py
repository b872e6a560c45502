"""Runs rdma-core's test suite on vsim0 and writes each test's outcome to results.tsv.

Arguments go to the suite's own parser: `run.py -k odp`. The vendors' tests are left out.
"""

import gzip
import importlib
import random
import sys
import unittest
from pathlib import Path
from typing import Any, cast

SOURCE = Path("/usr/share/doc/rdma-core/tests")
VENDORS = ("test_mlx5", "test_efa", "test_cuda")


class Recorder(unittest.TextTestResult):
    """Writes the outcomes down, and seeds the suite's random choices."""

    def startTest(self, test: unittest.TestCase) -> None:
        random.seed(test.id())
        super().startTest(test)

    def addSuccess(self, test: unittest.TestCase) -> None:
        record("ok", test)
        super().addSuccess(test)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        record("skip", test)
        super().addSkip(test, reason)


def record(outcome: str, test: unittest.TestCase) -> None:
    with Path("results.tsv").open("a") as results:
        print(outcome, test.id().removeprefix("tests."), sep="\t", file=results)


def unpack(target: Path) -> None:
    """Debian ships the suite as documentation, with its larger files compressed."""
    target.mkdir(exist_ok=True)
    for path in SOURCE.glob("*.py*"):
        if not path.name.startswith(VENDORS):
            content = path.read_bytes()
            if path.suffix == ".gz":
                content = gzip.decompress(content)
            (target / path.name.removesuffix(".gz")).write_bytes(content)


def main() -> None:
    unpack(Path("tests"))
    Path("results.tsv").write_text("")
    sys.path[:0] = [str(Path.cwd()), str(Path.cwd() / "tests")]
    sys.argv += ["--dev", "vsim0"]
    suite = importlib.import_module("tests")
    importlib.import_module("args_parser").parser.parse_args()
    runner = unittest.TextTestRunner(verbosity=2, resultclass=cast(Any, Recorder))
    unittest.main(module=suite, testRunner=runner)


if __name__ == "__main__":
    main()
