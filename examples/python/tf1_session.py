"""A TensorFlow 1 graph and session on synthetic data. It reports its own throughput.

batchfit tune --memory 1.5GiB -- python tf1_session.py --allow-growth --batch-size {batch}
"""

import argparse
import time

import numpy as np
import tensorflow.compat.v1 as tf

SAMPLE_SHAPE = (64, 64, 3)
WIDTH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a small graph in a tf.compat.v1.Session.")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--batches", type=int, default=3, help="timed, after one to warm up")
    parser.add_argument("--allow-growth", action="store_true", help="take GPU memory as needed")
    parser.add_argument("--fraction", type=float, default=0.0, help="share of the GPU to use")
    args = parser.parse_args()

    tf.disable_eager_execution()
    images = tf.placeholder(tf.float32, (None, *SAMPLE_SHAPE), name="images")
    kernel = tf.Variable(tf.random_normal((1, 1, SAMPLE_SHAPE[-1], WIDTH)), name="kernel")
    features = tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "VALID", name="widen"))
    scores = tf.reduce_mean(tf.nn.max_pool2d(features, 2, 1, "VALID", name="pool"), (1, 2))

    options = tf.GPUOptions(
        allow_growth=args.allow_growth, per_process_gpu_memory_fraction=args.fraction
    )
    with tf.Session(config=tf.ConfigProto(gpu_options=options)) as session:
        session.run(tf.global_variables_initializer())
        feed = {images: np.ones((args.batch_size, *SAMPLE_SHAPE), np.float32)}
        session.run(scores, feed)
        started = time.perf_counter()
        for _ in range(args.batches):
            session.run(scores, feed)
        seconds = time.perf_counter() - started
    print(f"batchfit: samples={args.batch_size * args.batches} seconds={seconds:.6f}")


if __name__ == "__main__":
    main()
