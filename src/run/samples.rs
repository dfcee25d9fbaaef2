//! Fixed data for unit tests.

use super::*;

/// A real run of MiniLM under 512 MiB, as format 1 wrote it.
pub fn tuning() -> Run {
    Run::parse(include_str!("../../fixtures/runs/format-1.json")).unwrap().remove(0)
}

/// A pass of two steps over 1,000 bytes of weights: a projection, then attention scores.
pub fn attention_forecast() -> Forecast {
    let trace = |batch: u64| {
        let mut live_bytes = 1000;
        let step = |shape: Vec<u64>| {
            let bytes = 4 * shape.iter().product::<u64>();
            live_bytes += bytes;
            let tensor = Buffer {
                bytes,
                shape: Some(shape),
                dtype: Some("f32".into()),
                kind: Kind::Activation,
                ..Buffer::default()
            };
            Step { tensor, live_bytes, own_live_bytes: live_bytes, largest_request_bytes: bytes }
        };
        Trace { batch, steps: [vec![batch * 512, 768], vec![batch, 12, 512, 512]].map(step).into(), ..Trace::default() }
    };
    Forecast::new(trace(2), trace(3)).unwrap()
}
