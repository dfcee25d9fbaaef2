"""Rehearsing plain PyTorch loops: their phases, their worst batch and what piles up in them."""

from harness import BATCH, MIB, RehearsalTest, needs

PRELUDE = f"""
    import itertools, torch
    from torch import nn
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader, IterableDataset
    BATCH = {BATCH}
    model = nn.Embedding(4, 2)
    model.register_forward_pre_hook(
        lambda _, args: print("T" if torch.is_grad_enabled() else "E", *args[0].shape, sep=":")
    )
    def rows(count, **long):
        lengths = {{int(name[1:]): length for name, length in long.items()}}
        return [torch.ones(lengths.get(i, 3 + i % 4), dtype=torch.long) for i in range(count)]
    def pad(some):
        return pad_sequence(some, batch_first=True)
    def loader(data, batch=BATCH, **options):
        return DataLoader(data, batch, collate_fn=pad, **options)
"""
TRAINS = """
    class Plain(torch.optim.Optimizer):
        def step(self):
            print("update")
    # Making a real optimizer imports the compiler, which takes longer than these tests do.
    torch.optim.Optimizer.add_param_group = lambda self, group: self.param_groups.append(group)
    torch.optim.Optimizer._patch_step_function = lambda self: None
    optimizer = Plain(model.parameters(), {})
    def train(batch):
        model(batch).sum().backward()
        optimizer.step()
    def evaluate(data):
        with torch.no_grad():
            for batch in data:
                model(batch)
"""
ORDINARY = f"T:{BATCH}:6"


@needs("torch")
class Phases(RehearsalTest):
    def test_a_hundred_epochs_reach_evaluation_more_training_and_the_final_test(self) -> None:
        script = """
            training = loader(rows(3000, _1777=40), shuffle=True)
            validation = loader(rows(600, _311=70), 2 * BATCH)
            def fit():
                for epoch in range(100):
                    for batch in training:
                        train(batch)
                    evaluate(validation)
                    torch.save(model.state_dict(), "model.pt")
            fit()
            evaluate(loader(rows(600, _20=90)))
        """
        probe = self.script(PRELUDE, TRAINS, script)
        lines = probe.stdout.split()
        worst = [line for line in lines if line.endswith("0")]
        self.assertEqual(worst, ["T:6:40", "E:12:70", "T:6:40", "E:12:70", "E:6:90"])
        self.assertLess(lines.index("update"), lines.index("T:6:40"))
        self.assertLess(len(lines), 40)
        report = probe.report
        self.assert_fields(report, ended=True, shortened=True, not_covered=[], seen_batch=BATCH)
        self.assertEqual(len(report["step_seconds"]), 3)
        phases = self.phases(report)
        self.assertEqual(list(phases), ["load", "train", "evaluate", "save"])
        self.assert_fields(phases["train"], steps_total=50_000, batch=BATCH)
        self.assert_fields(phases["evaluate"], batch=2 * BATCH, projected_peak_bytes=None)
        scan = {"phase": "train", "rows_scanned": 3000, "rows_total": 3000, "worst_shape": [6, 40]}
        self.assertEqual(report["scans"][0], scan)

    def test_each_loaders_short_last_batch_runs_untimed(self) -> None:
        script = """
            same = lambda count: [torch.ones(5, dtype=torch.long)] * count
            for batch in loader(rows(604, _77=40), shuffle=True, num_workers=1):
                train(batch)
            evaluate(loader(same(601)))
            evaluate(loader(same(602), drop_last=True))
        """
        probe = self.script(PRELUDE, TRAINS, script)
        lines = [line for line in probe.stdout.split() if ":" in line]
        short = [line[:3] for line in lines if line[2] != str(BATCH)]
        self.assertEqual(short, ["T:4", "E:1"])
        self.assertEqual([line for line in lines if line[0] == "T"][-1], "T:6:40")
        self.assert_fields(probe.report, not_covered=[], seen_batch=BATCH, drew_short_batch=True)
        self.assertEqual(len(probe.report["step_seconds"]), 3)

    def test_evaluation_due_at_a_later_step_is_brought_forward(self) -> None:
        script = """
            data, validation = loader(rows(6000)), loader(rows(60, _30=70))
            def by_enumerate():
                for step, batch in enumerate(data):
                    train(batch)
                    if step > 0 and step % 500 == 0:
                        evaluate(validation)
            def on_one_line():
                done = 0
                for batch in itertools.cycle(data):
                    train(batch)
                    done += 1
                    if done % 500 == 0: evaluate(validation)
                    if done == 9000:
                        break
            def by_next():
                batches, step = iter(data), 0
                while step < 900:
                    train(next(batches))
                    step += 1
                    if step % 500:
                        continue
                    evaluate(validation)
            def one_batch_at_a_time():
                for step in range(1, 9000):
                    for batch in data:
                        train(batch)
                        break
                    if step % 500 == 0:
                        evaluate(validation)
            def switched_off(wanted=False):
                for step, batch in enumerate(data, 1):
                    train(batch)
                    if wanted and step % 500 == 0:
                        evaluate(validation)
            for job in (by_enumerate, on_one_line, by_next, one_batch_at_a_time, switched_off):
                job()
                print("next")
        """
        probe = self.script(PRELUDE, TRAINS, script)
        *evaluating, switched_off, _ = probe.stdout.split("next")
        self.assertEqual(len(evaluating), 4)
        for output in evaluating:
            self.assertRegex(output, r"(?s)update.*E:6:70.*update")
            self.assertLess(output.count("update"), 20)
        self.assertNotIn("E", switched_off)
        self.assert_fields(probe.report, ended=True, not_covered=[])

    def test_the_worst_batch_runs_on_top_of_accumulated_gradients(self) -> None:
        script = """
            data = loader(rows(3000, _5=40), shuffle=True, num_workers=1)
            for index, batch in enumerate(data, 1):
                model(batch).sum().backward()
                if index % 5 == 0:
                    optimizer.step()
        """
        lines = self.script(PRELUDE, TRAINS, script).stdout.split()
        self.assertEqual(lines[5:8], ["update", ORDINARY, "T:6:40"])

    def test_weights_unfrozen_in_a_later_epoch_are_rehearsed(self) -> None:
        script = """
            model.extra = nn.Parameter(torch.ones(1), requires_grad=False)
            data = loader(rows(600, _5=40), shuffle=True)
            for epoch in range(50):
                if epoch == 20:
                    model.extra.requires_grad = True
                    print("unfrozen")
                for batch in data:
                    train(batch)
        """
        output = self.script(PRELUDE, TRAINS, script).stdout
        self.assertRegex(output, r"(?s)unfrozen.*update.*T:6:40")
        self.assertLess(output.count("update"), 16)

    def test_a_pass_that_feeds_no_model_is_left_whole(self) -> None:
        script = """
            data = loader(rows(600))
            print(sum(len(batch) for batch in data))
            with torch.no_grad():
                while True:
                    for batch in data:
                        model(batch)
        """
        probe = self.script(PRELUDE, script)
        self.assertEqual(probe.stdout.split()[0], "600")
        self.assert_fields(probe.report, stopped=True, not_covered=[], phase="predict")

    def test_an_error_after_shortening_goes_away_with_whole_evaluations(self) -> None:
        script = """
            for batch in loader(rows(600)):
                train(batch)
            with torch.no_grad():
                scores = torch.cat([model(batch).sum((1, 2)) for batch in loader(rows(120))])
            scores + torch.ones(120)
        """
        failed = self.script(PRELUDE, TRAINS, script, status=1).report
        self.assertTrue(failed["shortened"] and "RuntimeError" in failed["error"])
        probe = self.script(PRELUDE, TRAINS, script, whole_evaluations=True)
        self.assertEqual(probe.stdout.count("E"), 20)
        self.assertLess(probe.stdout.count("T"), 10)

    def test_the_batch_seen_is_the_loaders_whatever_the_model_is_given(self) -> None:
        script = """
            for batch in DataLoader(torch.ones(600, BATCH, dtype=torch.long), 32):
                train(batch.T.flatten())
        """
        self.assert_fields(self.script(PRELUDE, TRAINS, script).report, seen_batch=32)


@needs("torch")
class WorstBatch(RehearsalTest):
    def test_an_ordered_sampler_gets_only_batches_that_it_makes(self) -> None:
        script = """
            data = rows(601, _300=20, _600=50)
            with torch.no_grad():
                for batch in loader(data):
                    model(batch)
        """
        lines = self.script(PRELUDE, script).stdout.split()
        self.assertIn("E:6:20", lines)
        self.assertNotIn("E:6:50", lines)

    def test_the_longest_source_and_the_longest_target_meet_under_shuffling(self) -> None:
        script = """
            pairs = list(zip(rows(900, _7=50), rows(900, _800=30)))
            collate = lambda some: [pad(list(side)) for side in zip(*some)]
            for source, target in DataLoader(pairs, BATCH, shuffle=True, collate_fn=collate):
                model(torch.cat([source, target], 1))
        """
        self.assertIn("T:6:80", self.script(PRELUDE, script).stdout)

    def test_a_dataset_is_scanned_once_for_all_batch_sizes(self) -> None:
        script = """
            import sys
            class Counted(list):
                reads = 0
                def __getitem__(self, index):
                    Counted.reads += 1
                    return super().__getitem__(index)
            for batch in loader(Counted(rows(2000, _9=40)), int(sys.argv[1]), shuffle=True):
                model(batch)
            print(Counted.reads)
        """
        path = self.write(PRELUDE, script)
        first, second = (self.python(path, batch, batch=batch).stdout.split() for batch in (6, 9))
        self.assertIn("T:9:40", second)
        self.assertGreater(int(first[-1]), 2000)
        self.assertLess(int(second[-1]), 100)

    def test_what_was_not_seen_is_named(self) -> None:
        script = """
            import batchfit_hook.rehearsal.rows, time
            batchfit_hook.rehearsal.rows.SCAN_SECONDS = 0.05
            class Slow(list):
                def __getitem__(self, index):
                    time.sleep(0.001)
                    return super().__getitem__(index)
            class Stream(IterableDataset):
                def __iter__(self):
                    return itertools.cycle(rows(300, _200=40))
            for batch in loader(Stream()):
                train(batch)
            evaluate(loader(Slow(rows(3000))))
        """
        probe = self.script(PRELUDE, TRAINS, script)
        self.assertIn("T:6:40", probe.stdout)
        self.assertEqual(self.gaps(probe.report), {"streamed": "train", "partial_scan": "evaluate"})
        stream, slow = probe.report["scans"]
        self.assert_fields(stream, rows_total=None, worst_shape=[BATCH, 40])
        self.assertLess(slow["rows_scanned"], slow["rows_total"])

    def test_the_report_says_where_a_killed_process_was(self) -> None:
        script = """
            import os
            def die(_model, args):
                if args[0].shape[1] == 70:
                    os._exit(9)
            model.register_forward_pre_hook(die)
            for batch in loader(rows(600)):
                train(batch)
            evaluate(loader(rows(600, _400=70)))
        """
        report = self.script(PRELUDE, TRAINS, script, status=9).report
        self.assert_fields(report, phase="evaluate", on_worst_batch=True)

    def test_a_trace_reaches_the_worst_batch(self) -> None:
        script = """
            for batch in loader(rows(600, _400=70), shuffle=True):
                model(batch).new_empty(1 << 40 if batch.shape[1] == 70 else 1)
        """
        report = self.script(PRELUDE, script, mode="trace", stop_at_bytes=4096 * MIB).report
        self.assertTrue(report["trace"]["refused"] and report["on_worst_batch"])


@needs("torch")
class Memory(RehearsalTest):
    KEEPS = """
        import sys, time
        kept = []
        with torch.no_grad():
            for batch in loader(rows(BATCH * 400, _77=30)):
                kept.append(model(batch).new_ones(1 << 16))
                time.sleep(float(sys.argv[1]))
        print(len(torch.cat(kept)) >> 16)
    """

    def test_a_pile_is_run_out_when_that_is_cheap(self) -> None:
        probe = self.python(self.write(PRELUDE, self.KEEPS), 0)
        self.assertEqual(probe.stdout.split()[-1], "400")
        self.assertIsNone(self.phases(probe.report)["predict"]["projected_peak_bytes"])

    def test_a_slow_pile_is_projected_and_doubled_by_its_join(self) -> None:
        probe = self.python(self.write(PRELUDE, self.KEEPS), 0.05)
        phases = self.phases(probe.report)
        self.assertAlmostEqual(phases["predict"]["growth_bytes_per_step"], MIB / 4, delta=8192)
        rise = phases["predict"]["projected_peak_bytes"] - phases["load"]["peak_bytes"]
        self.assertAlmostEqual(rise, 200 * MIB, delta=20 * MIB)

    def test_the_peak_is_the_whole_jobs(self) -> None:
        script = """
            wide = nn.Sequential(nn.Embedding(4, 1 << 15), nn.Tanh())
            for batch in loader(rows(400, _222=120), shuffle=True):
                wide(batch).mean().backward()
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        """
        whole = int(self.script(PRELUDE, script, rehearse=False, steps=None).stdout) * 1024
        train = self.phases(self.script(PRELUDE, script).report)["train"]
        # The judge adds these two. The whole job's own holes vary by 25 MiB from run to run.
        self.assertGreaterEqual(train["peak_bytes"] + (train["heap_allowance_bytes"] or 0), whole)
        self.assertLessEqual(train["peak_bytes"], 1.1 * whole)


@needs("torch")
class Ranks(RehearsalTest):
    def test_ranks_with_different_data_take_the_same_steps(self) -> None:
        script = """
            def work(rank):
                store = "file://" + __file__ + ".store"
                torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
                data = loader(rows(600, _99=40) if rank else [torch.ones(3).long()] * 600)
                kept = []
                for epoch in range(30):
                    for batch in data:
                        train(batch)
                        kept.append(torch.ones(rank << 16))
                        torch.distributed.all_reduce(torch.ones(1))
                torch.distributed.barrier()
            torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
        """
        probe = self.script(PRELUDE, TRAINS, script)
        first, second = (report for report in probe.reports if report["rank"] is not None)
        self.assertEqual(first["steps"], second["steps"])
        self.assertTrue(first["ended"] and second["ended"])
        self.assertIn("T:6:40", probe.stdout)

    def growth_by_rank(self, batches, after_step):
        script = f"""
            import os
            store = f"file://{{__file__}}.{{os.getpid()}}.store"
            def work(rank):
                torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
                global optimizer
                optimizer, kept = Plain(model.parameters(), {{}}), []
                for step, batch in enumerate({batches}):
                    train(batch)
                    {after_step}
                torch.distributed.barrier()
            torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
        """
        reports = self.script(PRELUDE, TRAINS, script).reports
        ranks = sorted((one for one in reports if one["rank"] is not None), key=lambda r: r["rank"])
        self.assertEqual(ranks[0]["steps"], ranks[1]["steps"])
        return [self.phases(one)["train"]["growth_bytes_per_step"] for one in ranks]

    def test_a_cache_that_fills_is_no_leak_and_a_slight_leak_in_one_rank_is(self) -> None:
        keeps = "kept.append(bytearray(16 << 10 if rank or step < 14 else 0))"
        for batches in ("loader(rows(1) * 6000)", "[pad(rows(BATCH))] * 1000"):
            with self.subTest(batches):
                cache, leak = self.growth_by_rank(batches, keeps)
                self.assertEqual(cache, 0)
                self.assertGreaterEqual(leak, 16 << 10)

    def test_the_record_of_collectives_is_no_leak(self) -> None:
        reduces = "for _ in range(8): torch.distributed.all_reduce(torch.ones(1))"
        self.assertEqual(self.growth_by_rank("loader(rows(1) * 6000)", reduces), [0, 0])
