"""A jitted JAX model on synthetic data. It reports its own throughput.

batchfit tune --memory 1.5GiB -- python jax_predict.py --batch-size {batch}
"""

import argparse
import time

import jax
import jax.numpy as jnp

POSITIONS = 4096
FEATURES = 4
WIDTH = 256


def encode(embed: jax.Array, inputs: jax.Array) -> jax.Array:
    return jax.nn.relu(inputs @ embed)


def score(head: jax.Array, features: jax.Array) -> jax.Array:
    return features.max(axis=1) @ head


def main() -> None:
    parser = argparse.ArgumentParser(description="Predict with a small jitted JAX model.")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--batches", type=int, default=3, help="timed, after one to warm up")
    args = parser.parse_args()

    embed = jnp.full((FEATURES, WIDTH), 0.1)
    head = jnp.full((WIDTH, FEATURES), 0.1)
    inputs = jnp.ones((args.batch_size, POSITIONS, FEATURES))
    encoder, scorer = jax.jit(encode), jax.jit(score)

    def run() -> None:
        scorer(head, encoder(embed, inputs)).block_until_ready()

    run()
    started = time.perf_counter()
    for _ in range(args.batches):
        run()
    seconds = time.perf_counter() - started
    print(f"batchfit: samples={args.batch_size * args.batches} seconds={seconds:.6f}")


if __name__ == "__main__":
    main()
