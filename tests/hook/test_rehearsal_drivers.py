"""Rehearsing the loops that a library runs: the Trainer, Lightning, accelerate and Keras."""

from harness import BATCH, MIB, RehearsalTest, needs

ROWS = f"""
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader
    BATCH = {BATCH}
    def rows(count, long):
        return [torch.ones(long if i == 77 else 3 + i % 4, dtype=torch.long) for i in range(count)]
    def pad(some):
        return pad_sequence(some, batch_first=True)
    def show(batch):
        print("T" if torch.is_grad_enabled() else "E", *batch.shape, sep=":")
"""
TRAINER = """
    import tempfile
    from transformers import Trainer, TrainingArguments
    class Model(torch.nn.Embedding):
        def forward(self, input_ids, labels):
            show(input_ids)
            logits = super().forward(input_ids)
            return {"loss": logits.mean(), "logits": logits}
    def collate(some):
        return {"input_ids": pad(some), "labels": torch.zeros(len(some))}
    def trainer(width=2, **options):
        arguments = TrainingArguments(
            tempfile.mkdtemp(dir="."), per_device_train_batch_size=BATCH, report_to=[],
            per_device_eval_batch_size=4, use_cpu=True, disable_tqdm=True, **options
        )
        metrics = lambda result: print("M", *result.predictions.shape, sep=":") or {}
        data = collate, rows(6000, 40), rows(400, 70)
        return Trainer(Model(4, width), arguments, *data, compute_metrics=metrics)
"""


def course(output: str) -> str:
    return " ".join(word for word in output.split() if word[1:2] == ":" or word == "next")


@needs("transformers", "accelerate")
class HuggingFace(RehearsalTest):
    def test_the_trainer_evaluates_early_and_trains_again(self) -> None:
        script = """
            first = trainer(eval_strategy="steps", eval_steps=500, load_best_model_at_end=True)
            first.evaluate()
            first.train()
            print("next")
            options = {"eval_accumulation_steps": 7, "gradient_accumulation_steps": 4}
            second = trainer(eval_strategy="epoch", num_train_epochs=50, **options)
            second.train()
            print("P", *second.predict(rows(900, 20)).predictions.shape, sep=":")
        """
        probe = self.script(ROWS, TRAINER, script)
        by_steps, by_epochs = course(probe.stdout).split("next")
        self.assertRegex(by_steps, "^E.*E:4:70 M:400:70:2 T.*T:6:40 .*E:4:70 M:400:70:2 T:6:40 $")
        self.assertRegex(by_epochs, "T:6:40 .*E:4:70 M:400:70:2 .*T:6:40 .*P:900:20:2$")
        self.assertLess(probe.stdout.count("T:"), 24)
        self.assert_fields(probe.report, ended=True, not_covered=[], seen_batch=BATCH)
        phases = self.phases(probe.report)
        self.assertEqual(list(phases), ["load", "evaluate", "train", "save", "predict"])
        self.assert_fields(phases["evaluate"], batch=4, steps_total=100, gathers_logits=True)

    def test_gathered_logits_take_their_true_room_twice(self) -> None:
        script = "trainer(width=1000).evaluate()"
        phases = self.phases(self.script(ROWS, TRAINER, script).report)
        rise = phases["evaluate"]["peak_bytes"] - phases["load"]["peak_bytes"]
        self.assertGreater(rise, 2 * 400 * 70 * 1000 * 4)
        self.assertLess(rise, 400 * MIB)

    def test_a_trainer_that_quietly_shrinks_its_batch_is_reported(self) -> None:
        script = """
            def show(batch):
                torch.empty(1 << 50 if len(batch) == BATCH else 1)
            trainer(auto_find_batch_size=True, save_strategy="no").train()
        """
        self.assertIn("DefaultCPUAllocator", self.script(ROWS, TRAINER, script).report["refused"])

    def test_generation_runs_to_its_maximum_whatever_is_emitted(self) -> None:
        script = """
            from transformers import GPT2Config, GPT2LMHeadModel
            config = GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=4, eos_token_id=2)
            model = GPT2LMHeadModel(config).eval()
            ends = torch.tensor([0, 0, 99, 0])
            model.lm_head.register_forward_hook(lambda _module, _args, logits: logits + ends)
            for beams in (1, 2):
                for prompts in DataLoader(rows(600, 20), BATCH, collate_fn=pad):
                    output = model.generate(prompts, max_new_tokens=12, num_beams=beams)
                    print(output.shape[1] - prompts.shape[1], prompts.shape[1])
        """
        probe = self.script(ROWS, script)
        self.assertEqual(set(probe.stdout.splitlines()), {"12 6", "12 20"})
        self.assert_fields(probe.report, phase="generate", not_covered=[], seen_batch=BATCH)

    def test_accelerate_draws_ahead_and_the_worst_batch_is_still_untimed(self) -> None:
        script = """
            import time
            from accelerate import Accelerator
            accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
            model = torch.nn.Embedding(4, 2)
            model.register_forward_pre_hook(lambda _, args: time.sleep(args[0].shape[1] > 9))
            data = DataLoader(rows(6000, 40), BATCH, shuffle=True, collate_fn=pad)
            parts = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), data)
            model, optimizer, data = parts
            for batch in data:
                with accelerator.accumulate(model):
                    show(batch)
                    accelerator.backward(model(batch).sum())
                    optimizer.step()
        """
        probe = self.script(ROWS, script)
        self.assertRegex(course(probe.stdout), r"^(T:6:\d ){3,5}T:6:40$")
        self.assertGreaterEqual(len(probe.report["step_seconds"]), 3)
        self.assertLess(max(probe.report["step_seconds"]), 1)

    @needs("sentence_transformers")
    def test_encode_takes_the_longest_texts_and_gives_every_row(self) -> None:
        script = """
            from sentence_transformers import SentenceTransformer
            class Lengths(torch.nn.Embedding):
                def preprocess(self, texts, **_):
                    return {"ids": pad([torch.ones(len(text), dtype=torch.long) for text in texts])}
                tokenize = preprocess
                def forward(self, features):
                    show(features["ids"])
                    return {"sentence_embedding": super().forward(features["ids"]).mean(1)}
            model = SentenceTransformer(modules=[Lengths(4, 2)], device="cpu")
            texts = ["a" * len(row) for row in rows(6000, 40)]
            print("P", *model.encode(texts, batch_size=BATCH).shape, sep=":")
        """
        probe = self.script(ROWS, script)
        self.assertRegex(course(probe.stdout), r"^E:6:40 (E:6:\d ){3}P:6000:2$")
        self.assert_fields(probe.report, not_covered=[], seen_batch=BATCH)


LIGHTNING = """
    import lightning
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Embedding(4, 2)
        def training_step(self, batch, _index):
            show(batch)
            return self.layer(batch).sum()
        validation_step = test_step = training_step
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())
    def loader(long, **options):
        return DataLoader(rows(6000, long), BATCH, collate_fn=pad, **options)
    def trainer(**options):
        quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        return lightning.Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **options)
"""


@needs("lightning")
class Lightning(RehearsalTest):
    def test_validation_is_brought_forward_and_the_test_is_reached(self) -> None:
        script = """
            for options in (
                {"max_epochs": 100, "check_val_every_n_epoch": 10, "min_epochs": 50},
                {"max_epochs": 1, "val_check_interval": 500, "accumulate_grad_batches": 3},
            ):
                trainer(**options).fit(Model(), loader(40, shuffle=True), loader(70))
                print("next")
            trainer().test(Model(), loader(90), verbose=False)
        """
        probe = self.script(ROWS, LIGHTNING, script)
        *fits, test = course(probe.stdout).split("next")
        self.assertEqual(len(fits), 2)
        for fit in fits:
            self.assertRegex(fit, "T:6:40 .*E:6:70 T:6:40")
            self.assertLess(fit.count("T"), 14)
        self.assertIn("E:6:90", test)
        self.assert_fields(probe.report, ended=True, not_covered=[], seen_batch=BATCH)
        self.assertEqual(list(self.phases(probe.report)), ["load", "evaluate", "train", "test"])

    def test_a_parent_that_waits_for_its_ranks_ends_with_them(self) -> None:
        script = """
            trainer(devices=2, strategy="ddp_fork").fit(Model(), loader(40))
        """
        for rehearse in (True, False):
            with self.subTest(rehearse=rehearse):
                reports = self.script(ROWS, LIGHTNING, script, rehearse=rehearse).reports
                ranks = {r["rank"]: r["seen_batch"] for r in reports if r.get("steps")}
                self.assertEqual(ranks, {0: BATCH, 1: BATCH})
                self.assertFalse(any(report.get("not_covered") for report in reports))


KERAS = f"""
    import keras, numpy as np, tensorflow as tf
    BATCH = {BATCH}
    class Show(keras.layers.Layer):
        def call(self, x, training=False):
            if len(x.shape) == 2 and None not in x.shape:
                print("T" if training else "E", *x.shape, sep=":")
            return keras.ops.mean(x, 1, keepdims=True)
    model = keras.Sequential([keras.Input((None,)), Show(), keras.layers.Dense(1)])
    model.compile("adam", "mse", run_eagerly=True)
    def padded(long):
        lengths = tf.data.Dataset.from_tensor_slices([3 + i % 4 for i in range(599)] + [long])
        return lengths.map(lambda length: (tf.ones([length]), [0.0]))
"""


@needs("keras", "tensorflow")
class Keras(RehearsalTest):
    def test_fit_on_tf_data_meets_the_longest_rows_in_every_phase(self) -> None:
        script = """
            train, valid = padded(40).shuffle(50).padded_batch(BATCH), padded(70).padded_batch(4)
            options = {"epochs": 90, "validation_freq": 30, "verbose": 0}
            history = model.fit(train, validation_data=valid, **options)
            print("H", len(history.history["loss"]), sep=":")
        """
        for backend in ("tensorflow", "torch"):
            with self.subTest(backend):
                self.environment["KERAS_BACKEND"] = backend
                probe = self.script(KERAS, script)
                self.assertRegex(course(probe.stdout), "T:6:40 .*E:4:70 T:6:40 E:4:70 H:90$")
                # Of 9,000: 13, and at most 96 more while the backend's caches level off.
                self.assertLessEqual(probe.stdout.count("T:"), 13 + 96)
                self.assert_fields(probe.report, ended=True, not_covered=[], seen_batch=BATCH)
                self.assertEqual(
                    [scan["rows_scanned"] for scan in probe.report["scans"]], [600] * 2
                )

    def test_the_short_last_batch_of_arrays_and_of_tf_data_runs(self) -> None:
        script = """
            x, y = np.ones((604, 4), "float32"), np.ones((604, 1), "float32")
            valid = tf.data.Dataset.from_tensor_slices((x[:602], y[:602]))
            model.fit(x, y, BATCH, validation_data=valid.batch(BATCH).prefetch(1), verbose=0)
            model.evaluate(valid.batch(5, drop_remainder=True), verbose=0)
        """
        for backend in ("tensorflow", "torch", "jax"):
            with self.subTest(backend):
                self.environment["KERAS_BACKEND"] = backend
                probe = self.script(KERAS, script)
                self.assertLessEqual({"T:4:4", "E:2:4"}, set(probe.stdout.split()))
                self.assertEqual(probe.stdout.count("E:2:4"), 1)
                self.assert_fields(probe.report, ended=True, not_covered=[], seen_batch=BATCH)

    def test_arrays_are_shortened_and_predictions_keep_their_length(self) -> None:
        script = """
            model.compile("adam", "mse")
            x, y = np.ones((6001, 4), "float32"), np.ones((6001, 1), "float32")
            model.fit(x, y, BATCH, epochs=90, validation_split=0.1, verbose=0)
            print("P", *model.predict(x, 50, verbose=0).shape, sep=":")
        """
        probe = self.script(KERAS, script)
        self.assertIn("P:6001:1", probe.stdout)
        phases = self.phases(probe.report)
        self.assert_fields(phases["train"], steps_total=90 * 900, batch=BATCH)
        self.assert_fields(phases["predict"], steps_total=121, batch=50)
        self.assertLess(sum(phase["steps_run"] for phase in phases.values()), 200)
        self.assert_fields(probe.report, ended=True, not_covered=[], seen_batch=BATCH)
