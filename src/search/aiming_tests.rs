//! How few probes the search needs, on curves like those of real jobs.

use super::batches::{Next, next};
use super::terms::Terms;
use super::tests::{BOUNDARIES, FIXED, curve, drive, on_curve, probe, search, slow_command, timed, wrapped};
use crate::judge::Margin;
use crate::run::{
    Basis, Fault, LimitedBy, Method, Outcome, Phase, PhaseName, Probe, Refusal, Script, Simulation, Tuning, samples,
};
use crate::size::MIB;

#[test]
fn the_nine_boundaries_cost_few_probes() {
    let tuning = Tuning::default();
    let mut all = Vec::new();
    for boundary in BOUNDARIES {
        let (answer, probes) = on_curve(&search(&tuning, FIXED + boundary * MIB + MIB / 2), |batch| {
            FIXED + batch * MIB
        });
        assert_eq!(answer.largest_batch, Some(boundary));
        assert!(boundary == 1 || (answer.fixed_bytes, answer.bytes_per_sample) == (Some(FIXED), Some(MIB)));
        all.extend(probes);
    }
    let (failures, samples) = (
        all.iter().filter(|probe| !probe.fits()).count(),
        all.iter().map(|probe| probe.samples).sum::<u64>(),
    );
    println!(
        "linear memory: {} probes, {failures} failures, {samples} samples",
        all.len()
    );
    assert!(all.len() <= 70 && failures <= 12 && samples <= 20_000);
}

#[test]
fn a_drop_in_resident_memory_does_not_spoil_the_slope() {
    let tuning = Tuning::default();
    // As PyTorch under glibc: twice the cost a sample until buffers are large enough to be mapped.
    let curve = |batch: u64| 800 * MIB + batch * if batch <= 170 { 4 * MIB } else { 2 * MIB };
    let (answer, probes) = slow_command(&search(&tuning, 1500 * MIB), curve);
    assert!(answer.largest_batch >= Some(347) && answer.bytes_per_sample.unwrap().abs_diff(2 * MIB) < MIB / 20);
    assert!(probes.len() <= 8, "{}", probes.len());
}

#[test]
fn a_command_does_not_creep_up_on_its_boundary() {
    let tuning = Tuning::default();
    let probes_for = |seed| {
        let noisy = curve(6, MIB / 2, seed);
        slow_command(&search(&tuning, FIXED + 1000 * MIB), |batch| {
            noisy(batch) + 3 * MIB / 2 * batch
        })
        .1
        .len()
    };
    let count = (0..100).map(probes_for).sum::<usize>();
    assert!(count <= 700, "{count}");
}

#[test]
fn a_worker_whose_overhead_grows_needs_one_large_pass() {
    let tuning = Tuning::default();
    // As MiniLM on candle: malloc keeps freed buffers, so the footprint grows an eighth faster than the tensors.
    let (tensors, footprint) = (
        |batch: u64| 89 * MIB + batch * 613 * MIB / 1000,
        |batch: u64| 100 * MIB + batch * 700 * MIB / 1000,
    );
    let worker = |batch: u64| {
        let fits = footprint(batch) <= 510 * MIB;
        // Well past the boundary it is stopped at an earlier, smaller peak.
        let needed_bytes = footprint(batch).min(540 * MIB);
        let refusal = (!fits).then_some(Refusal {
            request_bytes: Some(MIB),
            live_bytes: 300 * MIB,
            needed_bytes,
            by_device: false,
        });
        let probe = probe(batch, Some(footprint(batch)), fits);
        Probe {
            tensor_peak_bytes: Some(tensors(batch)),
            refusal,
            wall_seconds: 1000.0 * probe.wall_seconds,
            ..probe
        }
    };
    let (answer, probes) = drive(&search(&tuning, 510 * MIB), f64::INFINITY, worker);
    assert!((580..=585).contains(&answer.largest_batch.unwrap()), "{answer:?}");
    assert!(probes.iter().filter(|probe| !probe.fits()).count() <= 2);
    assert_eq!(
        probes.iter().filter(|probe| probe.fits() && probe.batch > 100).count(),
        1
    );
}

#[test]
fn a_worker_with_long_passes_is_not_made_to_fail() {
    let need = |batch: u64| FIXED + 5 * batch * MIB;
    let worker = |batch: u64| timed(probe(batch, Some(need(batch)), batch <= 271), &[batch as f64 / 10.0; 2]);
    let (answer, probes) = drive(&search(&Tuning::default(), need(271)), f64::INFINITY, worker);
    assert_eq!(
        (answer.largest_batch, answer.limited_by),
        (Some(270), LimitedBy::Memory)
    );
    assert!(probes.iter().all(|probe| probe.batch <= 16 || probe.batch == 270));
}

#[test]
fn a_near_miss_far_above_a_heap_with_holes_is_followed_up_there() {
    // 2 MiB a sample, and as much again in holes up to batch 170. Larger ones need 12 MiB that nothing foretells.
    let holed = |batch: u64| {
        let heap = 2 * batch * MIB;
        let peak = FIXED + heap + if batch <= 170 { heap } else { 12 * MIB };
        let phase = Phase {
            heap_peak_bytes: Some(heap),
            ..Default::default()
        };
        let fits = peak <= FIXED + 660 * MIB;
        let probe = Probe {
            phases: Some(vec![phase]),
            ..probe(batch, Some(peak), fits)
        };
        wrapped(probe, 10.0)
    };
    let (answer, probes) = drive(&search(&Tuning::default(), FIXED + 660 * MIB), f64::INFINITY, holed);
    let batches: Vec<_> = probes.iter().map(|probe| probe.batch).collect();
    assert!((318..=324).contains(&answer.largest_batch.unwrap()), "{batches:?}");
}

#[test]
fn a_probe_on_the_way_up_keeps_clear_of_the_holes() {
    // As MiniLM in PyTorch, whose holes fill the cap at batch 150. Its first slope is 7% too steep to trust.
    let pass = |(batch, heap_kib, peak_mib): (u64, u64, u64)| {
        let phase = Phase {
            heap_peak_bytes: Some(heap_kib << 10),
            ..Phase::default()
        };
        Probe {
            phases: Some(vec![phase]),
            ..wrapped(probe(batch, Some(peak_mib * MIB), true), 10.0)
        }
    };
    let probes = [(1, 180_300, 840), (4, 187_100, 849), (26, 233_600, 935)].map(pass);
    let Next::Try(batch) = next(&search(&Tuning::default(), 1529 * MIB), &probes, 1e3) else {
        panic!("a slope from so far below was trusted");
    };
    assert!((52..120).contains(&batch), "{batch}");
}

#[test]
fn a_short_quick_job_is_not_stopped_by_the_holes_of_its_small_batches() {
    // 9 MiB a sample, and 15 more in holes while its blocks are under 32 MiB. Batches 24 to 31 fail.
    let job = |batch: u64| {
        let heap = (195 + 9 * batch) * MIB;
        let peak = heap + (695 + if batch < 32 { 15 * (batch - 1) } else { 0 }) * MIB;
        let phase = Phase {
            heap_peak_bytes: Some(heap),
            heap_allowance_bytes: Some(2 * MIB),
            steps_run: 3,
            steps_replayed: 1,
            ..Phase::default()
        };
        Probe {
            phases: Some(vec![phase]),
            ..wrapped(probe(batch, Some(peak), peak <= 1445 * MIB), 1.0)
        }
    };
    let (answer, _) = drive(&search(&Tuning::default(), 1445 * MIB), f64::INFINITY, job);
    assert_eq!(answer.largest_batch, Some(61));
}

#[test]
fn a_long_job_is_confirmed_after_three_small_batches_wherever_they_peak() {
    // Its test takes 30 MiB a sample, and overtakes its evaluation at batch 4. Holes take up to 20 MiB more.
    let job = |batch: u64, basis| {
        let phase = |name, heap_mib: u64| Phase {
            name,
            heap_peak_bytes: Some(heap_mib * MIB),
            heap_allowance_bytes: Some(MIB),
            steps_replayed: 100,
            ..Phase::default()
        };
        let heaps = [(PhaseName::Evaluate, 325), (PhaseName::Test, 220 + 30 * batch)];
        let peak = (830 + heaps[0].1.max(heaps[1].1) + batch.min(20)) * MIB;
        Probe {
            basis: Some(basis),
            phases: Some(heaps.map(|(name, mib)| phase(name, mib)).into()),
            spared_seconds: (basis == Basis::Forked).then_some(6.0),
            ..wrapped(probe(batch, Some(peak), true), 5.0)
        }
    };
    let tuning = Tuning::default();
    let terms = search(&tuning, 1960 * MIB);
    let mut probes = vec![job(1, Basis::Forked), job(4, Basis::Forked)];
    assert_eq!(next(&terms, &probes, 1e3), Next::Try(16));
    probes.push(job(16, Basis::Forked));
    assert_eq!(next(&terms, &probes, 1e3), Next::Confirm(28));
    probes.push(job(28, Basis::Fresh));
    assert_eq!(next(&terms, &probes, 1e3), Next::Stop(LimitedBy::Memory));
}

#[test]
fn a_script_on_a_card_is_confirmed_after_two_small_batches() {
    let tuning = Tuning::default();
    let pass = |batch: u64, basis| {
        let tensors = (270 + 76 * batch) * MIB;
        Probe {
            basis: Some(basis),
            tensor_peak_bytes: Some(tensors),
            reserved_peak_bytes: Some(tensors + 70 * MIB),
            spared_seconds: (basis == Basis::Forked).then_some(10.0),
            ..wrapped(probe(batch, Some(tensors + 454 * MIB), true), 6.0)
        }
    };
    // With no gaps in its pool, 25 samples and a half would fit.
    let terms = search(&tuning, 2592 * MIB);
    let mut probes = vec![pass(1, Basis::Forked), pass(8, Basis::Forked)];
    assert_eq!(next(&terms, &probes, 1e3), Next::Confirm(24));
    probes.push(pass(24, Basis::Fresh));
    assert_eq!(next(&terms, &probes, 1e3), Next::Stop(LimitedBy::Memory));
}

/// A fork on a simulated card, with its tensors and its pool in MiB. `None` is a failure.
fn pooled(batch: u64, mib: Option<(u64, u64)>) -> Probe {
    let (tensors, pool) = mib.unzip();
    Probe {
        basis: Some(Basis::Simulated),
        simulation: Some(Simulation::default()),
        spared_seconds: Some(6.0),
        weights_bytes: Some(58 * MIB),
        tensor_peak_bytes: tensors.map(|mib| mib * MIB),
        reserved_peak_bytes: pool.map(|mib| mib * MIB),
        ..wrapped(probe(batch, pool.map(|mib| (mib + 384) * MIB), mib.is_some()), 4.0)
    }
}

#[test]
fn a_pool_with_unknown_gaps_is_explored_by_forks() {
    let tuning = Tuning::default();
    let terms = search(&tuning, 2554 * MIB);
    let mut probes = vec![pooled(1, Some((346, 422))), pooled(8, Some((878, 1040)))];
    for (batch, mib) in [(24, None), (22, None), (21, Some((1869, 2146)))] {
        assert_eq!(next(&terms, &probes, 1e3), Next::Try(batch));
        probes.push(pooled(batch, mib));
    }
    assert_eq!(next(&terms, &probes, 1e3), Next::Confirm(21));
}

#[test]
fn a_pool_whose_blocks_are_known_is_confirmed_at_once_and_not_made_to_fail() {
    let tuning = Tuning::default();
    let from = |boundary| Terms {
        foreseen: Some(boundary),
        ..search(&tuning, 2554 * MIB)
    };
    let mut probes = vec![pooled(1, Some((346, 422))), pooled(8, Some((878, 1040)))];
    assert_eq!(next(&from(21), &probes, 1e3), Next::Confirm(21));
    probes.push(Probe {
        spared_seconds: None,
        ..pooled(21, Some((1869, 2146)))
    });
    assert_eq!(next(&from(21), &probes, 1e3), Next::Stop(LimitedBy::Memory));
    assert!(!matches!(next(&from(23), &probes, 1e3), Next::Stop(_)));
}

#[test]
fn a_foreseen_gain_of_four_percent_is_not_worth_a_slow_probe() {
    let tuning = Tuning::default();
    let mut probes = [(1, (400, 452)), (21, (2050, 2440)), (73, (6289, 6538))].map(|(at, mib)| pooled(at, Some(mib)));
    probes[2].spared_seconds = None;
    let stops = |boundary| {
        let terms = Terms {
            foreseen: Some(boundary),
            ..search(&tuning, 7040 * MIB)
        };
        next(&terms, &probes, 1e3) == Next::Stop(LimitedBy::Memory)
    };
    assert_eq!((stops(75), stops(76)), (true, false));
}

#[test]
fn a_quick_job_fails_once_just_past_what_its_blocks_foretell() {
    let tuning = Tuning::default();
    let terms = Terms {
        foreseen: Some(39),
        ..search(&tuning, 2933 * MIB)
    };
    let probes = [(1, (350, 394)), (8, (625, 754)), (39, (2267, 2540))].map(|(batch, mib)| Probe {
        wall_seconds: 2.48,
        ..pooled(batch, Some(mib))
    });
    assert_eq!(next(&terms, &probes, 1e3), Next::Try(40));
}

#[test]
fn a_pool_that_is_half_gaps_is_not_crept_up_on() {
    let probes = [
        pooled(2, Some((500, 614))),
        pooled(20, Some((1917, 3658))),
        pooled(45, None),
    ];
    assert_eq!(
        next(&search(&Tuning::default(), 4433 * MIB), &probes, 1e3),
        Next::Try(42)
    );
}

#[test]
fn two_peaks_in_the_optimizers_step_are_not_followed_far() {
    let probes = [pooled(1, Some((281, 318))), pooled(8, Some((313, 400)))];
    assert_eq!(
        next(&search(&Tuning::default(), 1001 * MIB), &probes, 1e3),
        Next::Try(16)
    );
}

#[test]
fn a_batch_of_all_the_rows_is_confirmed_at_once() {
    let all_rows = Probe {
        outcome: Outcome::Failed,
        fault: Some(Fault::OtherBatch { seen_batch: 32 }),
        ..pooled(43, Some((2541, 2564)))
    };
    let probes = [pooled(1, Some((151, 254))), all_rows];
    assert_eq!(
        next(&search(&Tuning::default(), 3958 * MIB), &probes, 1e3),
        Next::Confirm(32)
    );
}

#[test]
fn a_slow_worker_allows_for_what_malloc_keeps_and_needs_one_long_probe() {
    // Its smaller tensor, of 1.5 MiB a sample, is in the heap up to batch 21, and twice that is kept.
    let (tuning, forecast) = (Tuning::default(), samples::attention_forecast());
    let allowed = FIXED + 325 * MIB;
    let worker = |batch: u64| {
        let tensors = forecast.tensor_peak_bytes(batch);
        let peak = FIXED + tensors + if batch > 4 { 3 * batch * MIB } else { 0 };
        let ran = probe(batch, Some(peak), peak <= allowed);
        Probe {
            peak_method: Some(Method::Resident),
            tensor_peak_bytes: Some(tensors),
            wall_seconds: batch as f64,
            ..timed(ran, &[batch as f64 / 2.0; 2])
        }
    };
    let terms = Terms {
        forecast: Some(&forecast),
        ..search(&tuning, allowed)
    };
    let (answer, probes) = drive(&terms, f64::INFINITY, worker);
    let batches: Vec<_> = probes.iter().map(|probe| probe.batch).collect();
    assert_eq!((answer.largest_batch, batches), (Some(19), vec![1, 4, 19]));
}

#[test]
fn a_confirmation_is_repeated_only_if_it_lies_off_the_line() {
    let readings = |top_mib: u64| {
        let pass = |(batch, mib): (u64, u64)| Probe {
            script: Some(Script {
                rehearsed: true,
                ..Script::default()
            }),
            spared_seconds: (batch < 29).then_some(6.0),
            wall_seconds: if batch < 29 { 4.0 } else { 15.0 },
            ..probe(batch, Some(mib * MIB), true)
        };
        Margin::of(
            &[(1, 1220), (4, 1246), (16, 1563), (29, top_mib)].map(pass),
            1992 * MIB,
            true,
        )
        .readings
    };
    assert_eq!((readings(1937), readings(1800)), (1, 2));
}
