"""Aiming a tuning by the blocks that its small batches asked of PyTorch's pool."""

from simulated import Simulated

# The optimizer's state lands in freed activations, and pins their segments.
GAPPY = """
# Only a slow job is spared a failure.
sum(range(1 << 28))
block = [nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)]
model = nn.Sequential(*block, nn.Linear(1024, 9000))
optimizer = torch.optim.Adam(model.cuda().parameters())
for _ in range(30):
    logits = model(torch.ones(BATCH, 300, 1024, device="cuda"))
    logits.log_softmax(-1).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
LIMITS = "--target l4 --memory 3GiB --fraction 1"


class Aiming(Simulated):
    def assert_is_the_boundary(self, largest):
        self.batchfit(f"check --batch {largest} {LIMITS}", GAPPY)
        self.batchfit(f"check --batch {largest + largest // 25 + 1} {LIMITS}", GAPPY, status=1)

    def test_a_pool_with_gaps_needs_three_probes_and_no_failure(self):
        run = self.batchfit(f"tune {LIMITS}", GAPPY)
        self.assertEqual([probe["outcome"] for probe in run["probes"]], ["fits"] * 3)
        top = run["probes"][-1]
        self.assertGreater(top["reserved_peak_bytes"], 1.1 * top["tensor_peak_bytes"])
        self.assert_is_the_boundary(run["answer"]["largest_batch"])

    def test_a_pool_with_other_rules_is_not_held_to_the_usual_gaps(self):
        self.environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        run = self.batchfit(f"tune {LIMITS}", GAPPY)
        self.assert_is_the_boundary(run["answer"]["largest_batch"])
