//! Causes that lie in how a script is written, each with its line and its cure.

use super::evidence::Evidence;
use crate::run::size::{bytes, count};
use crate::run::*;

/// The cause, if the clues name one, and its explanation.
pub fn cause(report: &AllocationReport, evidence: &Evidence) -> Option<(Cause, String)> {
    let Clues { growth, long_batch, pool, .. } = &evidence.clues;
    // A pile that is small is not what ran out, though it grows, and nor is one that the pool's gaps outweigh.
    let gaps = pool.filter(Pool::is_fragmented).map_or(0, |pool| pool.free_bytes);
    let weighs = |growth: &&Growth| {
        let piled = growth.peak_bytes_per_step.saturating_mul(growth.step);
        Some(growth.memory) == evidence.failure.exhausted
            && (evidence.failure.is_projected() || piled > gaps.max(report.needed_bytes / 10))
    };
    let fragmented = pool.filter(Pool::is_fragmented).map(|pool| (Cause::Fragmentation, pool_words(&pool)));
    (growth.iter().find(weighs).map(|growth| (Cause::Growth, growth.words())))
        .or(fragmented)
        .or(long_batch.as_ref().map(|long| (Cause::LongBatch, long_words(long))))
}

fn pool_words(pool: &Pool) -> String {
    format!(
        "The pool has {} free in {} blocks, and the largest is {}, so {} finds no place.",
        bytes(pool.free_bytes),
        count(pool.free_blocks),
        bytes(pool.largest_free_bytes),
        bytes(pool.requested_bytes)
    )
}

fn long_words(long: &LongBatch) -> String {
    let usual = long.usual_shape.as_deref().map_or("the heaviest that the data can make".into(), |usual| {
        format!("the largest yet, where {} is usual", shape_text(usual))
    });
    format!("The input{} was {}, {usual}.", Source::at(&long.source), shape_text(&long.shape))
}

/// What to change in the script, for a cause that the clues have named.
pub fn cure(report: &AllocationReport, evidence: &Evidence) -> Option<String> {
    let growth = evidence.clues.growth.iter().find(|growth| Some(growth.memory) == evidence.failure.exhausted);
    match report.cause {
        Cause::Growth => {
            growth.filter(|_| !evidence.phase().is_some_and(|phase| phase.gathers_logits)).map(Growth::cure)
        }
        Cause::Fragmentation => {
            Some("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the pool join its gaps".into())
        }
        Cause::LongBatch => {
            Some("Truncate the inputs to a length that fits, or make batches by their tokens and not their rows".into())
        }
        _ => None,
    }
}
