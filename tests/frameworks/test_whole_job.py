"""A whole search on a job whose heaviest moment comes late, held against that job run bare."""

import os
import subprocess
import sys

from end_to_end import BATCHFIT, ENVIRONMENT, MIB, REPOSITORY, EndToEnd, execute, needs

QUIRKS = REPOSITORY / "fixtures/recordings/job.py"
JOB = """
import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

batch = int(sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(4, 1024), torch.nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters())
training = DataLoader([torch.ones(8, 4)] * 512, batch, shuffle=True, collate_fn=pad_sequence)
documents = [torch.ones(1024 if row == 200 else 8, 4) for row in range(256)]
validation = DataLoader(documents, batch, shuffle=True, collate_fn=pad_sequence)
for epoch in range(3):
    for rows in training:
        model(rows).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        print(sum(model(rows).mean().item() for rows in validation))
    torch.save(model.state_dict(), "best.pt")
"""
# In training, batch norm refuses a batch of one row.
NORMALIZES = """
import sys

import torch

model = torch.nn.BatchNorm1d(4)
for rows in torch.utils.data.DataLoader(torch.rand(801, 4), int(sys.argv[1])):
    model(rows).sum().backward()
"""


@needs("torch")
class WholeJob(EndToEnd):
    def bare_peak(self, batch):
        job = subprocess.Popen(
            [sys.executable, "job.py", str(batch)],
            cwd=self.work,
            env={**ENVIRONMENT, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
        )
        _, job.returncode, usage = os.wait4(job.pid, 0)
        self.assertEqual(job.returncode, 0)
        return usage.ru_maxrss * 1024

    def test_the_answer_holds_for_the_longest_row_in_evaluation(self):
        (self.work / "job.py").write_text(JOB)
        cap = self.bare_peak(1) + 500 * MIB
        (self.work / "best.pt").write_bytes(b"the user's")
        limits = ["--device", "cpu", "--memory", f"{cap}B", "--fraction", 1, "--threads", 1]
        command = [sys.executable, "job.py", "{batch}"]
        done = execute([BATCHFIT, "tune", *limits, "--out", "out", "--", *command], self.work)

        self.assertEqual(sorted(os.listdir(self.work)), ["best.pt", "job.py", "out"])
        self.assertEqual((self.work / "best.pt").read_bytes(), b"the user's")
        run = self.run_file()
        answer, largest = run["answer"], run["answer"]["largest_batch"]
        self.assertEqual((answer["limited_by"], answer["not_covered"]), ("memory", []))
        self.assertRegex(done.stdout, r"is the largest that fits.* in evaluation\.")
        self.assertEqual(run["probes"][0]["basis"], "forked")
        seen = {(probe["batch"], probe["basis"], probe["outcome"]) for probe in run["probes"]}
        self.assertIn((largest, "fresh", "fits"), seen)
        self.assertLessEqual(self.bare_peak(largest), cap)
        self.assertGreater(self.bare_peak(largest * 5 // 4), cap)

    def test_what_was_not_covered_withholds_the_limits_and_can_fail_a_check(self):
        command = [sys.executable, QUIRKS, "trains", "{batch}"]
        printed = self.wrap(["tune", "--batches", 8, "--steps", 3], command)
        self.assertIn("Not covered", printed)
        self.assertNotIn("docker run", printed)
        check = ["check", "--batch", 8, "--require-whole-job", "--force"]
        self.assertIn("coverage", self.wrap([*check, "--steps", 3], command, status=1))
        self.wrap(check, command)

    def test_a_short_last_batch_that_the_script_cannot_take_is_named(self):
        (self.work / "job.py").write_text(NORMALIZES)
        command = [sys.executable, "job.py", "{batch}"]
        check = ["check", "--require-whole-job", "--force", "--batch"]
        self.assertIn("short last batch of training", self.wrap([*check, 8], command, status=1))
        gaps = self.run_file()["answer"]["not_covered"]
        self.assertEqual(gaps, [{"kind": "short_batch", "phase": "train"}])
        self.wrap([*check, 7], command)

    def test_jobs_that_end_well_without_doing_their_work_get_no_pass(self):
        for quirk, status in [("skips-steps", 1), ("fixed-batch", 2), ("drops-all", 3)]:
            with self.subTest(quirk):
                command = [sys.executable, QUIRKS, quirk, "{batch}"]
                self.wrap(["check", "--batch", 8, "--force"], command, status)
