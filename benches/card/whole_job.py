"""Two epochs of a small BERT under the Trainer: padded to each batch, and evaluated on the way.

Nearly all rows are short. The few long ones decide the batch.
"""

from __future__ import annotations

import argparse
import random
import tempfile
from typing import Any

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


def rows(count: int, long_rows: tuple[int, ...]) -> list[dict[str, Any]]:
    lengths = [384 if index in long_rows else random.randint(8, 96) for index in range(count)]
    return [{"ids": torch.randint(1, 8000, (length,)), "label": length % 2} for length in lengths]


def collate(batch: list[dict[str, Any]]) -> dict[str, Any]:
    ids = torch.nn.utils.rnn.pad_sequence([row["ids"] for row in batch], batch_first=True)
    labels = torch.tensor([row["label"] for row in batch])
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, required=True)
    batch = parser.parse_args().batch_size
    random.seed(0)
    config = BertConfig(
        vocab_size=8000, hidden_size=384, num_hidden_layers=4, intermediate_size=1536
    )
    with tempfile.TemporaryDirectory() as folder:
        Trainer(
            BertForSequenceClassification(config),
            TrainingArguments(
                folder,
                per_device_train_batch_size=batch,
                per_device_eval_batch_size=batch,
                num_train_epochs=2,
                eval_strategy="steps",
                eval_steps=40,
                bf16=True,
                remove_unused_columns=False,
                report_to=[],
            ),
            data_collator=collate,
            train_dataset=rows(4000, (1500, 3100)),
            eval_dataset=rows(400, (250,)),
            compute_metrics=lambda seen: {"positive": float(seen.predictions.argmax(-1).mean())},
        ).train()


if __name__ == "__main__":
    main()
