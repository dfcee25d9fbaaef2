"""Caps and counters on cards, against a double."""

from __future__ import annotations

from typing import Any

from harness import MIB, HookTest, needs

CAPPED: dict[str, Any] = {"device": "cuda", "cap_bytes": 4500 * MIB}
TORCH = """
    from cuda_double import *
    import torch
    load_libraries()
"""


@needs("torch")
class PyTorch(HookTest):
    def test_only_the_card_in_use_is_capped_and_its_peak_survives_a_reset(self) -> None:
        script = """
            model = torch.nn.Linear(4, 4)
            model(torch.ones(6, 4))
            print(machine.started)
            cards[1].other_processes_bytes = 300 * MIB
            torch.cuda.set_device(1)
            print(limit_mib(1))
            cards[1].peak_bytes = 70
            torch.cuda.reset_peak_memory_stats(1)
            model(torch.ones(6, 4))
            print(cards[0].has_context, cards[1].synchronized > 0)
        """
        probe = self.script(TORCH, script, steps=None, **CAPPED)
        self.assertEqual(probe.stdout.split(), ["False", "4000", "False", "True"])
        (card,) = probe.report["cards"]
        self.assert_fields(card, index=1, tensor_peak_bytes=70, reserved_peak_bytes=140)
        self.assert_fields(card, uuid="GPU-01010101-0101-0101-0101-010101010101")

    def test_the_lower_of_the_cap_and_the_scripts_own_limit_holds(self) -> None:
        script = """
            for fraction in (0.9, 0.125):
                torch.cuda.set_per_process_memory_fraction(fraction)
                print(limit_mib(0))
        """
        probe = self.script(TORCH, script, **CAPPED)
        self.assertEqual(probe.stdout.split(), ["4000", "2000"])
        self.assertEqual(probe.report["cards"][0]["own_limit_bytes"], 2000 * MIB)

    def test_a_lone_shared_card_is_capped_as_cuda_starts_without_charging_for_others(self) -> None:
        script = """
            cards.pop()
            machine.nvml_knows_pid = False
            cards[0].other_processes_bytes = 8000 * MIB
            use()
            print(limit_mib(0))
        """
        self.assertEqual(self.script(TORCH, script, **CAPPED).stdout, "4244\n")


@needs("tensorflow")
class TensorFlow(HookTest):
    def test_a_sessions_lower_fraction_is_kept(self) -> None:
        script = """
            import os, cuda_double, tensorflow.compat.v1 as tf
            cuda_double.load_libraries()
            for fraction in (0.9, 0.125):
                options = tf.GPUOptions(per_process_gpu_memory_fraction=fraction)
                tf.Session(config=tf.ConfigProto(gpu_options=options))
                print("TF_DEVICE_MIN_SYS_MEMORY_IN_MB" in os.environ)
        """
        self.environment["TF_DEVICE_MIN_SYS_MEMORY_IN_MB"] = "11500"
        probe = self.script(script, **CAPPED)
        self.assertEqual(probe.stdout.split(), ["True", "False"])
        self.assertEqual(probe.report["cards"][0]["own_limit_bytes"], 2000 * MIB)


@needs("onnxruntime")
class OnnxRuntime(HookTest):
    def test_the_arena_is_capped_however_the_options_are_given(self) -> None:
        script = """
            import onnxruntime
            from onnxruntime.capi.onnxruntime_inference_collection import (
                check_and_normalize_provider_args as normalize,
            )
            CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
            def create(_self, providers, options, *_rest):
                print(int(normalize(providers, options, [CUDA, CPU])[1][0]["gpu_mem_limit"]) >> 20)
            Session = onnxruntime.InferenceSession
            Session._create_inference_session = create
            Session(b"", providers=[CUDA, CPU])
            Session(b"", None, [CUDA], [{"gpu_mem_limit": 1 << 40}])
            Session(b"", providers=[(CUDA, {"device_id": 1, "gpu_mem_limit": 1 << 30})])
        """
        probe = self.script(script, **CAPPED)
        self.assertEqual(probe.stdout.split(), ["4244", "4244", "1024"])
        limits = [card["own_limit_bytes"] for card in probe.report["cards"]]
        self.assertEqual(limits, [None, 1024 * MIB])
