//! The search against scripted memory curves.

use proptest::prelude::{ProptestConfig, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;

use super::*;
use crate::run::size::MIB;
use crate::run::{Answer, Limit, Script, Timing, samples};

const FIXED: u64 = 100 * MIB;
const BOUNDARIES: [u64; 9] = [1, 3, 13, 37, 100, 233, 750, 1500, 5000];

fn search(tuning: &Tuning, cap_bytes: u64) -> Search<'_> {
    Search {
        tuning,
        cap_bytes,
        wrapped: false,
        index_limited: false,
        reserving: false,
        forecast: None,
        hint: None,
        traced_bytes_per_sample: None,
        max_latency_seconds: None,
    }
}

/// Two passes of 10 ms a sample.
fn probe(batch: u64, peak_bytes: Option<u64>, fits: bool) -> Probe {
    let seconds = batch as f64 / 100.0;
    match fits {
        true => timed(
            Probe {
                batch,
                outcome: Outcome::Fits,
                peak_bytes,
                samples: 2 * batch,
                wall_seconds: 2.0 * seconds,
                ..Probe::default()
            },
            &[seconds; 2],
        ),
        false => Probe { batch, outcome: Outcome::OutOfMemory, ..Probe::default() },
    }
}

fn timed(probe: Probe, pass_seconds: &[f64]) -> Probe {
    Probe { timing: Timing::of(Clock::Passes, probe.batch, pass_seconds), ..probe }
}

fn drive(search: &Search, budget_seconds: f64, workload: impl Fn(u64) -> Probe) -> (Answer, Vec<Probe>) {
    let mut probes: Vec<Probe> = Vec::new();
    loop {
        let left = budget_seconds - probes.iter().map(|probe| probe.wall_seconds).sum::<f64>();
        match (search.next(&probes, left), search.next_for_latency(&probes, left)) {
            (Next::Try(batch), _) | (_, Some(batch)) => {
                assert!(probes.iter().all(|probe| probe.batch != batch), "batch {batch} tried twice");
                probes.push(workload(batch));
            }
            (Next::Stop(why), None) => {
                return (conclude(search, &probes, &Limit::new(search.cap_bytes, 1.0), why), probes);
            }
        }
    }
}

fn on_curve(search: &Search, curve: impl Fn(u64) -> u64) -> (Answer, Vec<Probe>) {
    drive(search, f64::INFINITY, |batch| probe(batch, Some(curve(batch)), curve(batch) <= search.cap_bytes))
}

fn curve(shape: usize, per_sample: u64, seed: u64) -> impl Fn(u64) -> u64 {
    let noise = move |batch: u64| (batch ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    move |batch| {
        let linear = FIXED + per_sample * batch;
        match shape {
            0 => linear,
            1 => linear.saturating_add(batch.saturating_mul(batch).saturating_mul(per_sample / 50)),
            2 => linear.next_multiple_of(32 * MIB),
            3 => linear.next_power_of_two(),
            4 => FIXED.max(per_sample * batch),
            5 => linear + noise(batch) % (per_sample / 2),
            _ => linear + noise(batch) % (8 * per_sample),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_curve_ends_at_a_pass_whose_successor_failed(
        shape in 0..7usize, per_sample in 50_000..40 * MIB, room in 0..20_000 * MIB, seed in 0..u64::MAX, bisect in 0..2,
    ) {
        let tuning = Tuning { strategy: if bisect == 1 { Strategy::Bisect } else { Strategy::Guided }, ..Tuning::default() };
        let curve = curve(shape, per_sample, seed);
        let (answer, probes) = on_curve(&search(&tuning, FIXED + room), &curve);
        let largest = answer.largest_batch.unwrap_or(0);
        prop_assert_eq!((answer.limited_by, answer.failed_batch), (LimitedBy::Memory, Some(largest + 1)));
        prop_assert!(largest == 0 || curve(largest) <= FIXED + room);
        prop_assert!(probes.iter().all(|probe| probe.fits() || probe.batch > largest));
        prop_assert!(probes.len() as f64 <= 3.0 * (largest.max(2) as f64).log2() + 10.0, "{} probes for {largest}", probes.len());
    }

    #[test]
    fn failures_with_no_reading_are_bisected(boundary in 1..1_000_000u64) {
        let tuning = Tuning::default();
        let (answer, probes) = drive(&search(&tuning, FIXED), f64::INFINITY, |batch| probe(batch, None, batch <= boundary));
        prop_assert_eq!(answer.largest_batch, Some(boundary));
        prop_assert!(probes.len() as f64 <= 2.0 * (boundary as f64).log2() + 4.0);
    }

    #[test]
    fn a_command_is_bracketed_to_one_percent(boundary in 1..50_000u64, seed in 0..u64::MAX) {
        let tuning = Tuning::default();
        let curve = curve(5, MIB, seed);
        let (answer, _) = on_curve(&Search { wrapped: true, ..search(&tuning, curve(boundary)) }, &curve);
        prop_assert!((boundary - boundary / 100..=boundary).contains(&answer.largest_batch.unwrap()));
        prop_assert!(!answer.is_lower_bound());
    }
}

#[test]
fn the_nine_boundaries_with_no_reading_are_exact() {
    let tuning = Tuning::default();
    for boundary in BOUNDARIES {
        let (answer, probes) =
            drive(&search(&tuning, FIXED), f64::INFINITY, |batch| probe(batch, None, batch <= boundary));
        let allowed = 2.0 * (boundary as f64).log2() + 4.0;
        println!("no reading, boundary {boundary}: {} probes of {allowed:.1} allowed", probes.len());
        assert!(answer.largest_batch == Some(boundary) && probes.len() as f64 <= allowed);
    }
}

#[test]
fn the_nine_boundaries_cost_few_probes() {
    let tuning = Tuning::default();
    let mut all = Vec::new();
    for boundary in BOUNDARIES {
        let (answer, probes) =
            on_curve(&search(&tuning, FIXED + boundary * MIB + MIB / 2), |batch| FIXED + batch * MIB);
        assert_eq!(answer.largest_batch, Some(boundary));
        assert!(boundary == 1 || (answer.fixed_bytes, answer.bytes_per_sample) == (Some(FIXED), Some(MIB)));
        all.extend(probes);
    }
    let (failures, samples) =
        (all.iter().filter(|probe| !probe.fits()).count(), all.iter().map(|probe| probe.samples).sum::<u64>());
    println!("linear memory: {} probes, {failures} failures, {samples} samples", all.len());
    assert!(all.len() <= 70 && failures <= 12 && samples <= 20_000);
}

#[test]
fn no_probe_starts_that_would_overrun_the_budget() {
    let tuning = Tuning::default();
    let (answer, probes) =
        drive(&search(&tuning, FIXED + 100_000 * MIB), 60.0, |batch| probe(batch, Some(FIXED + batch * MIB), true));
    assert!(probes.iter().map(|probe| probe.wall_seconds).sum::<f64>() <= 60.0);
    assert_eq!((answer.limited_by, answer.predicted_limit), (LimitedBy::TimeBudget, Some(100_000)));
    assert!(answer.is_lower_bound() && answer.largest_batch > Some(1000));
}

#[test]
fn a_drop_in_resident_memory_does_not_spoil_the_slope() {
    let tuning = Tuning::default();
    // As PyTorch under glibc: twice the cost a sample until buffers are large enough to be mapped.
    let curve = |batch: u64| 800 * MIB + batch * if batch <= 170 { 4 * MIB } else { 2 * MIB };
    let wrapped = Search { wrapped: true, ..search(&tuning, 1500 * MIB) };
    let (answer, _) = on_curve(&wrapped, curve);
    assert!(answer.largest_batch >= Some(347) && answer.bytes_per_sample.unwrap().abs_diff(2 * MIB) < MIB / 20);
    let (answer, probes) = on_curve(&Search { traced_bytes_per_sample: Some(2 * MIB), ..wrapped }, curve);
    assert!(answer.largest_batch >= Some(347) && probes.len() <= 9, "{}", probes.len());
}

#[test]
fn a_command_does_not_creep_up_on_its_boundary() {
    let tuning = Tuning::default();
    let dear_passes = |seed| {
        let noisy = curve(6, MIB / 2, seed);
        let (_, probes) = on_curve(&Search { wrapped: true, ..search(&tuning, FIXED + 1000 * MIB) }, |batch| {
            noisy(batch) + 3 * MIB / 2 * batch
        });
        probes.iter().filter(|probe| probe.fits() && probe.batch > 300).count()
    };
    assert!((0..100).map(dear_passes).sum::<usize>() <= 250);
}

#[test]
fn a_near_miss_costs_a_command_one_more_pass() {
    let tuning = Tuning::default();
    let wrapped = Search { wrapped: true, ..search(&tuning, FIXED + 1456 * MIB) };
    let ran = |batch: u64| probe(batch, Some(FIXED + 2 * batch * MIB), batch < 728);
    assert_eq!(wrapped.next(&[1, 2, 4, 8, 16, 700].map(ran), f64::INFINITY), Next::Try(731));
    assert_eq!(wrapped.next(&[1, 2, 4, 8, 16, 700, 731, 728].map(ran), f64::INFINITY), Next::Try(725));
    assert_eq!(
        wrapped.next(&[1, 2, 4, 8, 16, 700, 731, 728, 725].map(ran), f64::INFINITY),
        Next::Stop(LimitedBy::Memory)
    );
}

#[test]
fn flat_memory_stops_a_command() {
    let tuning = Tuning::default();
    let (answer, probes) = on_curve(&Search { wrapped: true, ..search(&tuning, 2 * FIXED) }, |_| FIXED);
    assert_eq!((answer.largest_batch, answer.limited_by), (Some(FLAT_BATCH), LimitedBy::MaxBatch));
    assert!(memory_is_flat(&probes));
}

#[test]
fn a_batch_that_never_went_in_is_not_credited() {
    let tuning = Tuning::default();
    let dataset = |batch: u64| Probe {
        script: Some(Script { seen_batch: Some(batch.min(50)), ..Script::default() }),
        ..probe(batch, Some(FIXED + batch.min(50) * MIB), true)
    };
    let (answer, _) = drive(&Search { wrapped: true, ..search(&tuning, 9 * FIXED) }, f64::INFINITY, dataset);
    assert_eq!((answer.largest_batch, answer.limited_by), (Some(50), LimitedBy::MaxBatch));
}

#[test]
fn listed_batches_are_tried_until_one_fails() {
    let tuning = Tuning { batches: vec![64, 1, 8, 128], ..Tuning::default() };
    let (answer, probes) = on_curve(&search(&tuning, FIXED + 20 * MIB), |batch| FIXED + batch * MIB);
    assert_eq!(probes.iter().map(|probe| probe.batch).collect::<Vec<_>>(), [1, 8, 64]);
    assert_eq!((answer.largest_batch, answer.predicted_limit), (Some(8), Some(20)));
}

#[test]
fn the_index_limit_is_aimed_at() {
    let (tuning, forecast) = (Tuning::default(), samples::attention_forecast());
    let workload = |batch| match batch {
        ..=682 => probe(batch, Some(forecast.tensor_peak_bytes(batch)), true),
        _ => Probe { batch, outcome: Outcome::IndexLimit, ..Probe::default() },
    };
    let (answer, probes) = drive(
        &Search { index_limited: true, forecast: Some(&forecast), ..search(&tuning, 72 << 30) },
        f64::INFINITY,
        workload,
    );
    assert_eq!((answer.largest_batch, answer.limited_by, probes.len()), (Some(682), LimitedBy::IndexLimit, 7));
}

#[test]
fn noise_does_not_move_the_recommendation() {
    let tuning = Tuning::default();
    let recommended = |slow: f64, quick: f64| {
        let probes =
            [timed(probe(1, None, true), &[1.0, 0.010, 0.010]), timed(probe(2, None, true), &[1.0, slow, quick])];
        conclude(&search(&tuning, FIXED), &probes, &Limit::new(FIXED, 1.0), LimitedBy::MaxBatch).recommended_batch
    };
    assert_eq!((recommended(0.020, 0.014), recommended(0.015, 0.014)), (Some(1), Some(2)));
}

#[test]
fn one_lucky_pass_does_not_recommend_a_slow_batch() {
    let tuning = Tuning::default();
    let probes = [timed(probe(1, None, true), &[0.2, 0.2, 0.08, 0.2]), timed(probe(16, None, true), &[1.6, 1.6])];
    let answer = conclude(&search(&tuning, FIXED), &probes, &Limit::new(FIXED, 1.0), LimitedBy::MaxBatch);
    assert_eq!(answer.recommended_batch, Some(16));
}

#[test]
fn latency_bounds_the_recommendation() {
    let tuning = Tuning { max_batch: Some(256), ..Tuning::default() };
    let workload = |batch| timed(probe(batch, None, true), &[0.1 + batch as f64 / 1000.0; 3]);
    let (answer, _) =
        drive(&Search { max_latency_seconds: Some(0.15), ..search(&tuning, FIXED) }, f64::INFINITY, workload);
    assert_eq!(
        (answer.largest_batch, answer.recommended_batch, answer.limited_by),
        (Some(256), Some(48), LimitedBy::Latency)
    );
}
