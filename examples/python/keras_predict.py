"""Predicts with a saved Keras model on synthetic data, eagerly or under `tf.function`.

python keras_predict.py model.keras --make
batchfit tune --memory 1.5GiB -- python keras_predict.py model.keras --batch-size {batch}
"""

import argparse

import keras
import tensorflow as tf


def build_model() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((64, 64, 3)),
            keras.layers.Conv2D(128, 1, activation="relu", name="widen"),
            keras.layers.MaxPooling2D(2, strides=1, name="pool"),
            keras.layers.GlobalAveragePooling2D(name="average"),
            keras.layers.Dense(10, name="head"),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Predict with a saved Keras model.")
    parser.add_argument("model", help="an .h5 or .keras file with one input of fixed shape")
    parser.add_argument("--make", action="store_true", help="save a small model there and exit")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--tf-function", action="store_true", help="run the model as a graph")
    args = parser.parse_args()

    if args.make:
        build_model().save(args.model)
        return

    model = keras.models.load_model(args.model, compile=False)
    sample = tf.ones(model.input_shape[1:], model.inputs[0].dtype)
    dataset = tf.data.Dataset.from_tensors(sample).repeat(args.batch_size * args.batches)

    def predict(batch: tf.Tensor) -> tf.Tensor:
        return model(batch, training=False)

    run = tf.function(predict) if args.tf_function else predict
    for batch in dataset.batch(args.batch_size).prefetch(1):
        run(batch)
    print(f"predicted {args.batch_size * args.batches} samples")


if __name__ == "__main__":
    main()
