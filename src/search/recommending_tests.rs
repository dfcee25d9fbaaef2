//! The recommended batch, from scripted timings.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::terms::Terms;
use super::tests::{FIXED, conclude, drive, probe, search, timed, wrapped};
use crate::run::{LimitedBy, Probe, Tuning};

#[test]
fn a_disturbed_timing_is_taken_again() {
    let (tuning, mut disturbed) = (
        Tuning {
            max_batch: Some(16),
            ..Tuning::default()
        },
        true,
    );
    let workload = |batch: u64| {
        let slowdown = if batch < 4 {
            2.0
        } else if batch == 4 && std::mem::take(&mut disturbed) {
            1.15
        } else {
            1.0
        };
        timed(probe(batch, None, true), &[slowdown * batch as f64 / 100.0; 4])
    };
    assert_eq!(
        drive(&search(&tuning, FIXED), f64::INFINITY, workload)
            .0
            .recommended_batch,
        Some(4)
    );
}

#[test]
fn noise_does_not_move_the_recommendation() {
    let tuning = Tuning::default();
    let recommended = |slow: f64, quick: f64| {
        let probes = [
            timed(probe(1, None, true), &[1.0, 0.010, 0.010]),
            timed(probe(2, None, true), &[1.0, slow, quick]),
        ];
        conclude(&search(&tuning, FIXED), &probes, LimitedBy::MaxBatch).recommended_batch
    };
    assert_eq!(
        (recommended(0.021, 0.016), recommended(0.0185, 0.0185)),
        (Some(1), Some(2))
    );
}

#[test]
fn noisy_timings_give_one_recommendation_nine_times_in_ten() {
    let (tuning, mut random) = (Tuning::default(), TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let mut recommended = || {
        // A step has the overhead of half a sample, and each timing is up to a tenth too slow.
        let mut seconds = |batch: u64| (0.5 + batch as f64) * (1.0 + (random.next_u64() % 100) as f64 / 1000.0);
        let probes = [1, 4, 16, 64, 340].map(|batch| timed(probe(batch, None, true), &[seconds(batch); 3]));
        conclude(&search(&tuning, FIXED), &probes, LimitedBy::Memory).recommended_batch
    };
    let same = (0..200).filter(|_| recommended() == Some(16)).count();
    assert!(same >= 180, "{same}");
}

#[test]
fn a_batch_that_is_slower_than_a_smaller_one_is_not_recommended() {
    // As MiniLM on two threads.
    let rates = [(1, 72.0), (2, 89.0), (4, 121.0), (8, 92.0), (16, 105.0), (580, 126.0)];
    let probes = rates.map(|(batch, rate)| timed(probe(batch, None, true), &[batch as f64 / rate; 3]));
    let answer = conclude(&search(&Tuning::default(), FIXED), &probes, LimitedBy::Memory);
    assert_eq!(answer.recommended_batch, Some(4));
}

#[test]
fn one_lucky_pass_does_not_recommend_a_slow_batch() {
    let tuning = Tuning::default();
    let probes = [
        timed(probe(1, None, true), &[0.2, 0.2, 0.08, 0.2]),
        timed(probe(16, None, true), &[1.6, 1.6]),
    ];
    let answer = conclude(&search(&tuning, FIXED), &probes, LimitedBy::MaxBatch);
    assert_eq!(answer.recommended_batch, Some(16));
}

#[test]
fn latency_bounds_the_recommendation() {
    let tuning = Tuning {
        max_batch: Some(256),
        ..Tuning::default()
    };
    let workload = |batch| timed(probe(batch, None, true), &[0.1 + batch as f64 / 1000.0; 3]);
    let (answer, _) = drive(
        &Terms {
            max_latency_seconds: Some(0.15),
            ..search(&tuning, FIXED)
        },
        f64::INFINITY,
        workload,
    );
    assert_eq!(
        (answer.largest_batch, answer.recommended_batch, answer.limited_by),
        (Some(256), Some(48), LimitedBy::Latency)
    );
}

#[test]
fn close_timings_of_one_model_give_one_recommendation() {
    let recommended = |rates: [f64; 6]| {
        let batches = [1, 2, 4, 8, 16, 584].into_iter().zip(rates);
        let probes: Vec<_> = batches
            .map(|(batch, rate)| timed(probe(batch, None, true), &[batch as f64 / rate; 3]))
            .collect();
        conclude(&search(&Tuning::default(), FIXED), &probes, LimitedBy::Memory)
            .recommended_batch
            .unwrap()
    };
    // MiniLM's, on one thread and then on two.
    let one = [
        [56., 70., 78., 84., 86., 71.],
        [62., 75., 80., 87., 88., 72.],
        [63., 73., 81., 87., 87., 72.],
    ];
    let two = [[79., 95., 129., 101., 120., 125.], [78., 91., 124., 102., 115., 129.]];
    assert_eq!((one.map(recommended), two.map(recommended)), ([16; 3], [4; 2]));
    // A clear knee is no close call.
    assert_eq!(recommended([12.5, 25., 50., 100., 100., 100.]), 8);
}

#[test]
fn a_timing_is_not_taken_again_where_no_others_can_take_turns_with_it() {
    let pass = |(batch, rate, wall_seconds): (u64, f64, f64)| Probe {
        wall_seconds,
        ..timed(probe(batch, None, true), &[batch as f64 / rate; 3])
    };
    let in_doubt = |others: f64| {
        let passes = [(1, 35.0, others), (4, 130.0, 2.0), (16, 140.0, others)].map(pass);
        super::recommend::in_doubt(&passes, None, |_| 1).is_some()
    };
    assert_eq!((in_doubt(2.0), in_doubt(4.0)), (true, false));
}

/// With the rate at the median, and at the upper quartile.
fn spread_out((batch, median, high): (u64, f64, f64)) -> Probe {
    let seconds = [median, median, median, high].map(|rate| batch as f64 / rate);
    timed(probe(batch, None, true), &seconds)
}

#[test]
fn a_model_is_judged_by_its_quicker_passes_and_a_script_by_its_median() {
    // MiniLM's on one thread, with the host busy for most of batch 16.
    let rates = [
        (1, 55., 61.),
        (2, 76., 77.),
        (4, 82., 83.),
        (8, 85., 88.),
        (16, 79., 88.),
        (575, 68., 68.),
    ];
    let recommended = |probes: [Probe; 6]| super::recommend::recommend(&probes, None).map(|probe| probe.batch);
    assert_eq!(recommended(rates.map(spread_out)), Some(16));
    assert!(recommended(rates.map(|rate| wrapped(spread_out(rate), 1.0))) < Some(16));
}

#[test]
fn a_batch_that_beats_the_curve_takes_turns_with_its_rival() {
    let recommended = |slow_turns: usize| {
        let tuning = Tuning {
            max_batch: Some(16),
            ..Tuning::default()
        };
        let mut turns = 0..;
        let workload = |batch: u64| {
            let is_slow = batch == 16 && turns.next() < Some(slow_turns);
            let rate = 92.0 * batch as f64 / (batch as f64 + 0.5) * if is_slow { 0.87 } else { 1.0 };
            Probe {
                wall_seconds: 0.7,
                ..timed(probe(batch, None, true), &[batch as f64 / rate; 4])
            }
        };
        drive(&search(&tuning, FIXED), f64::INFINITY, workload)
            .0
            .recommended_batch
    };
    assert_eq!([0, 1, 4, 5].map(recommended), [16, 16, 16, 8].map(Some));
}

#[test]
fn a_sudden_knee_is_believed_only_of_steady_timings() {
    let recommended = |high_at_one: f64| {
        let rates = [
            (1, 47., high_at_one),
            (4, 76., 76.),
            (8, 75., 75.),
            (16, 77., 77.),
            (575, 70., 70.),
        ];
        super::recommend::recommend(&rates.map(spread_out), None).map(|probe| probe.batch)
    };
    assert_eq!([47., 52.].map(recommended), [Some(4), Some(16)]);
}
