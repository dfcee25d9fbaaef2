//! The pool's boundary, on jobs whose gaps can be worked out by hand.

use super::bracket::Bracket;
use super::pool::foresee;
use super::terms::Terms;
use crate::judge::judged::Judged;
use crate::protocol::recording::Blocks;
use crate::run::{Outcome, Probe, Tuning};
use crate::size::MIB;

const CONTEXT: u64 = 300 * MIB;

/// Each block is its MiB and the moment at which it is freed. The peaks are those of the tensors and the pool.
fn pass(batch: u64, blocks: &[(u64, usize)], (tensors, pool): (u64, u64)) -> Judged {
    Judged {
        probe: Probe {
            batch,
            outcome: Outcome::Fits,
            peak_bytes: Some(CONTEXT + pool * MIB),
            tensor_peak_bytes: Some(tensors * MIB),
            reserved_peak_bytes: Some(pool * MIB),
            ..Probe::default()
        },
        blocks: Some(Blocks {
            bytes: blocks.iter().map(|(mib, _)| mib * MIB).collect(),
            streams: vec![0; blocks.len()],
            freed_at: blocks.iter().map(|(_, moment)| *moment).collect(),
            ..Blocks::default()
        }),
        ..Judged::default()
    }
}

fn boundary(history: &[Judged], pool_mib: u64) -> Option<u64> {
    let probes: Vec<Probe> = history.iter().map(|judged| judged.probe.clone()).collect();
    let allowed_bytes = CONTEXT + pool_mib * MIB;
    let bracket = Bracket::of(&Terms::plain(&Tuning::default(), allowed_bytes), &probes);
    foresee(&bracket, history, allowed_bytes)
}

/// 100 MiB of weights. A buffer of 12 is cut from a freed block of 20 a sample, which then cannot hold one of 30.
fn pinned(batch: u64) -> Judged {
    let blocks = [(100, 4), (20 * batch, 2), (12, 4), (30 * batch, 4)];
    pass(batch, &blocks, (112 + 30 * batch, 100 + 50 * batch))
}

#[test]
fn a_segment_that_one_small_block_pins_counts_whole() {
    assert_eq!(boundary(&[pinned(1), pinned(8)], 2100), Some(40));
    assert_eq!(boundary(&[pinned(1), pinned(8)], 2099), Some(39));
    assert_eq!(boundary(&[pinned(1), pinned(8), pinned(40)], 2100), Some(40));
}

#[test]
fn empty_segments_are_given_back_when_the_pool_is_full() {
    let job = |batch: u64| {
        let blocks = [(100, 3), (20 * batch, 2), (30 * batch, 3)];
        pass(batch, &blocks, (100 + 30 * batch, 100 + 50 * batch))
    };
    assert_eq!(boundary(&[job(1), job(8)], 2100), Some(66));
}

#[test]
fn a_block_is_not_taken_from_another_streams_gap() {
    let job = |batch: u64, stream| {
        let blocks = [(20 * batch, 2), (12, 4), (12, 4), (8 * batch, 4)];
        let pool = 12 + 20 * batch + stream * (8 * batch).max(20);
        let mut judged = pass(batch, &blocks, ((12 + 20 * batch).max(24 + 8 * batch), pool));
        judged.blocks.as_mut().unwrap().streams[3] = stream;
        judged
    };
    assert_eq!(boundary(&[job(1, 0), job(8, 0)], 2812), Some(140));
    assert_eq!(boundary(&[job(1, 1), job(8, 1)], 2812), Some(100));
}

#[test]
fn an_activation_as_large_as_a_weight_still_follows_the_batch() {
    // At batch 8 the first activation has the size of the weights, and the second that of the first at batch 1.
    let job = |batch: u64| {
        let blocks = [(14, 5), (768, 5), (14, 5), (96 * batch, 5), (12 * batch, 5)];
        pass(batch, &blocks, (796 + 108 * batch, 796 + 108 * batch))
    };
    assert_eq!(boundary(&[job(1), job(8)], 796 + 108 * 50), Some(50));
}

#[test]
fn nothing_is_foreseen_unless_the_rules_give_what_was_measured() {
    let changed = |at: usize, change: fn(&mut Judged)| {
        let mut history = [pinned(1), pinned(8)];
        change(&mut history[at]);
        boundary(&history, 2100)
    };
    assert_eq!(changed(1, |_| ()), Some(40));
    // A pool with other settings, a list that lacks blocks, and memory that grows from step to step.
    assert_eq!(changed(1, |top| top.probe.reserved_peak_bytes = Some(360 * MIB)), None);
    assert_eq!(changed(1, |top| top.probe.reserved_peak_bytes = Some(520 * MIB)), None);
    assert_eq!(changed(1, |top| top.probe.tensor_peak_bytes = Some(400 * MIB)), None);
    assert_eq!(changed(1, |top| top.probe.projected_peak_bytes = Some(900 * MIB)), None);
    // Blocks that are not in proportion to the batch, and a block that is freed before it is made.
    assert_eq!(changed(0, |low| low.probe.tensor_peak_bytes = Some(116 * MIB)), None);
    assert_eq!(changed(1, |top| top.blocks.as_mut().unwrap().freed_at[3] = 1), None);
    assert_eq!(changed(0, |low| low.blocks = None), None);
}

#[test]
fn only_the_largest_pass_foresees_and_only_until_an_aim_misses() {
    let after = |change: fn(&mut Judged)| {
        let mut history = [pinned(1), pinned(8), pinned(16)];
        change(&mut history[2]);
        boundary(&history, 2100)
    };
    assert_eq!(after(|_| ()), Some(40));
    assert_eq!(after(|top| top.blocks = None), None);
    assert_eq!(after(|top| top.probe.outcome = Outcome::OutOfMemory), None);
}
