"""The hook in a script that uses no framework."""

import sys

from harness import HOOK, HookTest


class Startup(HookTest):
    def test_a_plain_script_imports_no_framework_and_leaves_no_report(self) -> None:
        probe = self.script("""
            import sys
            print({"torch", "tensorflow", "keras", "jax", "numpy"} & set(sys.modules))
        """)
        self.assertEqual((probe.stdout, probe.stderr, probe.reports), ("set()\n", "", []))

    def test_parts_that_the_probe_does_not_use_are_not_in_its_memory(self) -> None:
        loaded = self.script("import sys; print(*sys.modules)").stdout.split()
        self.assertIn("batchfit_hook.pytorch", loaded)
        for part in ("simulation", "inquiry", "remedies", "overrides", "pytorch.trace"):
            self.assertNotIn(f"batchfit_hook.{part}", loaded)

    def test_no_part_of_the_hook_reads_the_clock_that_the_script_is_shown(self) -> None:
        source = """
            import batchfit_hook, importlib, pkgutil, time
            shown = [time.time, time.monotonic, time.perf_counter, time.sleep]
            print(type(time.time) is type(len))
            for part in pkgutil.walk_packages(batchfit_hook.__path__, "batchfit_hook."):
                held = vars(importlib.import_module(part.name)).values()
                if any(value is clock for value in held for clock in shown):
                    print(part.name)
        """
        self.assertEqual(self.script(source, rehearse=True).stdout, "False\n")

    def test_an_existing_sitecustomize_runs_once(self) -> None:
        (self.work / "sitecustomize.py").write_text("NAME = 'theirs'\nprint('ran')\n")
        self.python_path += [HOOK, self.work]
        probe = self.script("import sitecustomize; print(sitecustomize.NAME)")
        self.assertEqual(probe.stdout, "ran\ntheirs\n")

    def test_broken_settings_do_not_break_the_script(self) -> None:
        self.environment["BATCHFIT_HOOK"] = "{"
        probe = self.script("print('done')")
        self.assertEqual(probe.stdout, "done\n")
        self.assertIn("did not start", probe.stderr)

    def test_an_unfamiliar_framework_version_does_not_break_the_script(self) -> None:
        (self.run_folder / "torch.py").write_text("")
        self.environment["BATCHFIT_HOOK_DEBUG"] = ""
        self.misses_patches = True
        probe = self.script("import torch; print(type(torch.__loader__).__name__)")
        self.assertEqual((probe.stdout, probe.stderr), ("SourceFileLoader\n", ""))
        self.assertIn("AttributeError", probe.report["faults"][0])

    def test_an_uncaught_memory_error_is_reported_under_another_excepthook(self) -> None:
        script = "import sys; sys.excepthook = print; bytearray(1 << 60)"
        self.assertIn("MemoryError", self.script(script, status=1).report["out_of_memory"])

    def test_other_errors_are_not_out_of_memory(self) -> None:
        probe = self.script("raise ValueError('out of memory slots')", status=1)
        self.assert_fields(probe.report, out_of_memory=None, refused=None)
        self.assertEqual(probe.report["error"], "ValueError: out of memory slots")

    def test_a_refusal_that_the_script_catches_is_reported_and_ends_its_loop(self) -> None:
        for handler in ("except:", "except (OSError, MemoryError):"):
            script = f"""
                def step():
                    try:
                        bytearray(1 << 60)
                    {handler}
                        pass
                while True:
                    step()
            """
            self.assert_fields(self.script(script).report, refused="MemoryError: ", stopped=True)

    def test_a_scripts_own_trace_function_keeps_its_place(self) -> None:
        probe = self.script("""
            import sys
            calls = []
            def tracer(frame, _event, _argument):
                calls.append(frame.f_code.co_name)
            def step():
                try:
                    bytearray(1 << 60)
                except MemoryError:
                    pass
            sys.settrace(tracer)
            step()
            print(sys.gettrace() is tracer, calls[0])
        """)
        self.assertEqual(probe.stdout, "True step\n")
        # Before Python 3.12 only a trace function can see a failure that is caught.
        if sys.version_info >= (3, 12):
            self.assertEqual(probe.report["refused"], "MemoryError: ")
