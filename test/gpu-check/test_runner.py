"""Tests the runner on small shell commands. Its argument is a GoogleTest program to deal out."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import mock

from gpu_check import aims, stages
from gpu_check.gtest import shards
from gpu_check.jobs import Job, Launcher, Log
from gpu_check.machine import DEVICES_SECONDS
from gpu_check.outcome import Outcome
from gpu_check.report import Report
from gpu_check.runner import Skip, Stage, run_stages

KILLED_RUNNER = """
from pathlib import Path
from test_runner import *
run_in(Path(sys.argv[1]), stage("first", "true"), stage("second", "echo early; sleep 20", 2))
"""


def stage(name: str, script: str, seconds: float = 20) -> Stage:
    return Stage(name, seconds, lambda: [Job("shell", ["sh", "-c", script])])


def run_in(folder: Path, *chosen: Stage) -> bool:
    with (folder / "log").open("w") as log, redirect_stdout(StringIO()):
        report = Report(folder / "report", "# Title", [each.name for each in chosen])
        return run_stages(chosen, Launcher(folder, Log(log)), report)


class RunnerTest(unittest.TestCase):
    program: Path

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def assert_holds(self, file: str, *parts: str) -> None:
        for part in parts:
            self.assertIn(part, (self.folder / file).read_text())

    def test_a_stage_runs_after_a_failure(self) -> None:
        broken = Stage("broken", 20, lambda: [Job(str(1 // 0), [])])
        chosen = stage("bad", "echo why; exit 3"), broken, stage("good", "true")
        self.assertFalse(run_in(self.folder, *chosen))
        self.assert_holds("report", "| bad | FAILED |", "exit status 3", "why")
        self.assert_holds("report", "| broken | FAILED |", "| good | passed |")

    def test_a_stage_is_killed_at_its_limit_with_its_children(self) -> None:
        slow = stage("slow", "echo early; (sleep 2; touch late) & wait", seconds=1)
        self.assertFalse(run_in(self.folder, slow, stage("next", "sleep 1.5")))
        self.assert_holds("report", "| slow | TIMED OUT |", "early", "| next | passed |")
        self.assertFalse((self.folder / "late").exists())

    def test_a_stage_gets_the_time_that_earlier_ones_left(self) -> None:
        self.assertTrue(run_in(self.folder, stage("a", "true"), stage("b", "sleep 0.3", 0.1)))

    def test_a_killed_runner_leaves_its_log_and_report(self) -> None:
        log = self.folder / "log"
        command = [sys.executable, "-B", "-c", KILLED_RUNNER, str(self.folder)]
        for kill in (signal.SIGKILL, signal.SIGINT):
            log.write_text("")
            with subprocess.Popen(
                command, cwd=Path(__file__).parent, stderr=subprocess.DEVNULL
            ) as runner:
                while "] early" not in log.read_text() and runner.poll() is None:
                    time.sleep(0.02)
                runner.send_signal(kill)
                self.assertEqual(runner.wait(timeout=10), -kill)
            self.assert_holds("log", "[second: shell] early")
            self.assert_holds("report", "| first | passed |", "| second | unfinished |")

    def test_skips_are_reported_as_skips(self) -> None:
        def absent() -> list[Job]:
            raise Skip("there is no tool")

        def suite(name: str, cases: str) -> Stage:
            junit = self.folder / f"{name}.xml"
            junit.write_text(f"<testsuite>{cases}</testsuite>")
            return Stage(name, 20, lambda: [Job("suite", ["true"], junit=junit)])

        skipped = '<testcase classname="A" name="b"><skipped message="no CPU"/></testcase>'
        chosen = suite("all", skipped), suite("some", f"{skipped}<testcase/>")
        self.assertTrue(run_in(self.folder, Stage("absent", 20, absent), *chosen))
        self.assert_holds("report", "| absent | skipped |", "there is no tool", "A.b: no CPU")
        self.assert_holds("report", "| all | skipped |", "| some | passed | 1 passed, 1 skipped |")

        chosen = suite("empty", ""), suite("bad", "<testcase><failure/></testcase>")
        self.assertFalse(run_in(self.folder, *chosen))
        self.assert_holds("report", "| empty | FAILED |", "| bad | FAILED |")

    def test_output_can_fail_a_job_and_a_quiet_job_shows_it_only_then(self) -> None:
        def verify(output: str) -> Outcome:
            return Outcome(failed=["wrong"]) if "22" in output else Outcome(passed=1)

        jobs = [Job("job", ["expr", n, "*", 11], verify=verify, is_quiet=True) for n in (2, 7)]
        self.assertFalse(run_in(self.folder, Stage("quiet", 20, lambda: jobs)))
        for file in ("log", "report"):
            self.assert_holds(file, "22")
            self.assertNotIn("77", (self.folder / file).read_text())

    def test_shards_run_what_both_filters_match_and_fail_on_nothing(self) -> None:
        chosen = Stage("suite", 20, lambda: shards(self.program, 2, self.folder, "Files.*"), 2)
        listing = [str(self.program), "--gtest_list_tests", "--gtest_filter=Files.*"]
        names = [line.strip() for line in subprocess.check_output(listing, text=True).split("\n  ")]
        own = ":".join(["Formats.*", *(f"Files.{name}" for name in names[1:4])])
        with mock.patch.dict(os.environ, GTEST_FILTER=own):
            self.assertTrue(run_in(self.folder, chosen))
        self.assert_holds("report", "| suite | passed | 3 passed |")
        with mock.patch.dict(os.environ, GTEST_FILTER="Formats.*"):
            self.assertFalse(run_in(self.folder, chosen))
        self.assert_holds("report", "| suite | FAILED |", "no test of")

    def test_a_suite_that_is_cut_short_keeps_its_results_and_names_its_test(self) -> None:
        lines = "RUN A.a", "OK A.a", "RUN A.b", "FAILED A.b", "RUN A.c"
        script = "".join("echo '[ {} ] {}';".format(*line.split()) for line in lines)

        def suite(name: str, ending: str) -> Stage:
            job = Job("suite", ["sh", "-c", script + ending], junit=self.folder / "absent")
            return Stage(name, 1, lambda: [job])

        self.assertFalse(run_in(self.folder, suite("hang", "sleep 20"), suite("crash", "exit 9")))
        self.assert_holds("report", "| hang | FAILED | 1 passed, 1 failed, 1 timed out |")
        self.assert_holds("report", "failed: A.b", "killed in A.c", "ended in A.c with status 9")

    def test_figures_stand_beside_their_aims_unless_the_job_is_quiet(self) -> None:
        casts, linear = self.folder / "casts.csv", self.folder / "linear.csv"
        casts.write_text("recipe,layouts,share_of_copy\ndelayed,1,0.91\nrowwise,2,0.89\n")
        times = {"f8c": 2, "bf16 eager": 4, "bf16 compiled": 3, "torchao compiled": 2.5}
        rows = "".join(f"0,delayed,{side},{time}\n" for side, time in times.items())
        linear.write_text(f"round,case,side,time_s\n{rows}")

        def job(label: str) -> Job:
            outcome = Outcome(1, figures=aims.of_casts(casts, label) + aims.of_linear(linear))
            return Job(label, ["true"], verify=lambda _: outcome, is_quiet=label == "quiet")

        self.assertTrue(run_in(self.folder, Stage("a", 20, lambda: [job("loud"), job("quiet")])))
        self.assert_holds("report", "delayed, one layout: 0.910 of a copy's bandwidth (meets 0.90)")
        self.assert_holds("report", "rowwise, both: 0.890 of a copy's bandwidth (MISSES 0.90)")
        self.assert_holds("report", "1.500 times bf16 (MISSES 1.80), 1.250 times compiled torchao")
        self.assertNotIn("quiet", (self.folder / "report").read_text())

    def test_a_block_reports_its_time_outside_the_gemms(self) -> None:
        table = self.folder / "block.csv"
        rows = "variant,time_s\nfused,0.01\nfused_outside_gemms,0.002\n"
        table.write_text(rows)
        self.assertEqual(aims.of_step(table, "rowwise"), [])
        table.write_text(f"{rows}unfused_outside_gemms,0.005\n")
        (line,) = aims.of_step(table, "rowwise")
        self.assertIn("2.000 ms fused, 5.000 ms unfused (2.50 times as long)", line)

    def test_each_group_ends_within_ten_minutes(self) -> None:
        for group in stages.GROUPS:
            seconds = DEVICES_SECONDS + sum(entry.seconds for entry in stages.expand([group]))
            self.assertLessEqual(seconds, 590)


if __name__ == "__main__":
    RunnerTest.program = Path(sys.argv.pop(1)).resolve()
    unittest.main()
