//! Where a script's boundary on a card lies, gaps and all: the blocks that one pass asked for are
//! resized to another batch, and put through the rules of PyTorch's caching allocator.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::bracket::Bracket;
use crate::judge::judged::Judged;
use crate::protocol::recording::Blocks;
use crate::run::{LARGEST_BATCH, Probe};
use crate::size::{MIB, last_that};

/// PyTorch's constants, from `c10/core/AllocatorConfig.h`.
const GRAIN: u64 = 512;
const LARGEST_SMALL: u64 = MIB;
const SEGMENT_GRAIN: u64 = 2 * MIB;
const LEAST_WITH_OWN_SEGMENT: u64 = 10 * MIB;
const SHARED_SEGMENT: u64 = 20 * MIB;

/// Blocks share segments only within a stream, and only if both are small or neither is.
type Shelf = (u64, bool);
/// A segment's number, and an offset in it.
type Place = (usize, u64);

#[derive(Default)]
struct Pool {
    /// Those that have not been given back, by number.
    segments: BTreeMap<usize, (Shelf, u64)>,
    made: usize,
    gaps: BTreeMap<Place, u64>,
    by_size: BTreeSet<(Shelf, u64, Place)>,
    reserved_bytes: u64,
}

impl Pool {
    fn open(&mut self, place: Place, bytes: u64) {
        self.gaps.insert(place, bytes);
        self.by_size.insert((self.segments[&place.0].0, bytes, place));
    }

    fn close(&mut self, place: Place) -> u64 {
        let bytes = self.gaps.remove(&place).unwrap_or(0);
        self.by_size.remove(&(self.segments[&place.0].0, bytes, place));
        bytes
    }

    /// Gives back the segments that hold nothing.
    fn empty(&mut self) {
        for (number, (_, bytes)) in self.segments.clone() {
            if self.gaps.get(&(number, 0)) == Some(&bytes) {
                self.reserved_bytes -= self.close((number, 0));
                self.segments.remove(&number);
            }
        }
    }

    /// The smallest gap that is large enough, or else a new segment. A sliver goes with the block.
    fn take(&mut self, stream: u64, bytes: u64, limit_bytes: u64) -> Option<(Place, u64)> {
        let bytes = Some(bytes.max(1)).filter(|bytes| *bytes <= limit_bytes)?;
        let bytes = bytes.next_multiple_of(GRAIN);
        let is_small = bytes <= LARGEST_SMALL;
        let shelf = (stream, is_small);
        let (place, room) = match self.by_size.range((shelf, bytes, (0, 0))..).next() {
            Some(&(found, _, place)) if found == shelf => (place, self.close(place)),
            _ => {
                let is_shared = !is_small && bytes < LEAST_WITH_OWN_SEGMENT;
                let room = bytes.next_multiple_of(if is_shared { SHARED_SEGMENT } else { SEGMENT_GRAIN });
                if self.reserved_bytes + room > limit_bytes {
                    self.empty();
                }
                self.reserved_bytes = Some(self.reserved_bytes + room).filter(|all| *all <= limit_bytes)?;
                self.made += 1;
                self.segments.insert(self.made, (shelf, room));
                ((self.made, 0), room)
            }
        };
        if room - bytes > if is_small { 0 } else { LARGEST_SMALL } {
            self.open((place.0, place.1 + bytes), room - bytes);
            return Some((place, bytes));
        }
        Some((place, room))
    }

    fn free(&mut self, (segment, offset): Place, bytes: u64) {
        let end = offset + bytes + self.close((segment, offset + bytes));
        let before = self.gaps.range((segment, 0)..(segment, offset)).next_back();
        let start = match before.map(|(place, bytes)| (place.1, *bytes)) {
            Some((start, bytes)) if start + bytes == offset => offset - self.close((segment, start)),
            _ => offset,
        };
        self.open((segment, start), end - start);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Peaks {
    tensor_bytes: u64,
    reserved_bytes: u64,
}

/// A pass's blocks, at any batch.
struct Job<'a> {
    blocks: &'a Blocks,
    batch: u64,
    /// For each block, whether it is as large at any batch. The others are in proportion to it.
    is_fixed: Vec<bool>,
    /// Each block's number, in the order in which they were freed.
    freeing: Vec<usize>,
}

impl<'a> Job<'a> {
    /// The two passes made different calls, so their blocks cannot be paired off. A block is fixed if
    /// the smaller pass has its size. A weight may be as large as some batch's activation, so neighbours count too.
    fn new((batch, blocks): (u64, &'a Blocks), (smaller_batch, smaller): (u64, &Blocks)) -> Self {
        let sizes: HashSet<u64> = smaller.bytes.iter().copied().collect();
        let pairs: HashSet<(u64, u64)> = smaller.bytes.windows(2).map(|pair| (pair[0], pair[1])).collect();
        let either = |at: usize| {
            let bytes = blocks.bytes.get(at).copied().unwrap_or(0);
            let shrunk = (bytes / batch * smaller_batch) * u64::from(bytes.is_multiple_of(batch));
            [bytes, shrunk]
        };
        let is_fixed = |at: usize| {
            let [fixed, shrunk] = either(at).map(|bytes| {
                let follows = either(at.wrapping_sub(1)).map(|before| pairs.contains(&(before, bytes)));
                let leads = either(at + 1).map(|after| pairs.contains(&(bytes, after)));
                u8::from(sizes.contains(&bytes)) + u8::from(follows.contains(&true)) + u8::from(leads.contains(&true))
            });
            fixed >= shrunk.max(1)
        };
        let mut freeing: Vec<usize> = (0..blocks.bytes.len()).collect();
        freeing.sort_by_key(|at| blocks.freed_at[*at]);
        Self {
            blocks,
            batch,
            is_fixed: (0..blocks.bytes.len()).map(is_fixed).collect(),
            freeing,
        }
    }

    fn bytes(&self, at: usize, batch: u64) -> u64 {
        let times = if self.is_fixed[at] { self.batch } else { batch };
        self.blocks.bytes[at].saturating_mul(times) / self.batch
    }

    /// `None` if the pool would refuse a block.
    fn run(&self, batch: u64, limit_bytes: u64) -> Option<Peaks> {
        let (mut pool, mut peaks, mut tensor_bytes) = (Pool::default(), Peaks::default(), 0);
        let (mut taken, mut freeing) = (Vec::new(), self.freeing.iter().peekable());
        for (at, stream) in self.blocks.streams.iter().enumerate() {
            while let Some(freed) = freeing.next_if(|freed| self.blocks.freed_at[**freed] <= at) {
                let (place, bytes) = *taken.get(*freed)?;
                pool.free(place, bytes);
                tensor_bytes -= bytes;
            }
            if self.blocks.emptied_at.contains(&at) {
                pool.empty();
            }
            taken.push(pool.take(*stream, self.bytes(at, batch), limit_bytes)?);
            tensor_bytes += taken[at].1;
            peaks.tensor_bytes = peaks.tensor_bytes.max(tensor_bytes);
            peaks.reserved_bytes = peaks.reserved_bytes.max(pool.reserved_bytes);
        }
        Some(peaks)
    }

    /// A batch can fit where the one before does not, by luck with its gaps. Such a batch is passed over.
    fn boundary(&self, limit_bytes: u64) -> u64 {
        let fits = |batch: u64| batch <= self.batch || self.run(batch, limit_bytes).is_some();
        let failing = (1..=LARGEST_BATCH.ilog2()).map(|power| self.batch << power);
        let failing = failing
            .take_while(|batch| *batch < LARGEST_BATCH)
            .find(|batch| !fits(*batch));
        let is_steady = |batch: u64| fits(batch) && fits(batch - 1);
        let edge = last_that(failing.unwrap_or(LARGEST_BATCH), is_steady);
        // Bad luck is as common, so halving may have stopped below the last edge.
        let beyond = (edge..=(edge + edge / 6).min(LARGEST_BATCH)).rev();
        let mut beyond = beyond.step_by(1 + edge as usize / 50);
        beyond.find(|batch| is_steady(*batch)).unwrap_or(edge)
    }
}

/// The boundary that the largest pass's blocks point to. `None` unless these rules give its peaks, which a pool with
/// other settings does not, and its resized blocks give a smaller pass's tensors.
pub fn foresee(bracket: &Bracket, history: &[Judged], allowed_bytes: u64) -> Option<u64> {
    // A failure shows that the blocks do not all follow the batch.
    let (largest, others) = bracket.passes.split_last().filter(|_| bracket.failure.is_none())?;
    let listed = |pass: &Probe| {
        let mut runs = history.iter().rev().filter(|judged| judged.probe.batch == pass.batch);
        runs.find_map(|judged| Some((&judged.probe, judged.blocks.as_ref().filter(|_| judged.probe.fits())?)))
    };
    let ((top, blocks), (smaller, smaller_blocks)) = (listed(largest)?, others.iter().rev().find_map(listed)?);
    let job = Job::new((top.batch, blocks), (smaller.batch, smaller_blocks));
    let (tensors, reserved, fewer) = (
        top.tensor_peak_bytes?,
        top.reserved_peak_bytes?,
        smaller.tensor_peak_bytes?,
    );
    let (again, shrunk) = (job.run(top.batch, reserved)?, job.run(smaller.batch, 2 * reserved)?);
    let is_shown = again.reserved_bytes == reserved
        && again.tensor_bytes.abs_diff(tensors) <= tensors / 200
        && shrunk.tensor_bytes.abs_diff(fewer) <= (tensors.saturating_sub(fewer) / 10).max(tensors / 100)
        && top.need_bytes() == top.peak_bytes;
    let limit_bytes = allowed_bytes.checked_sub(top.peak_bytes?.saturating_sub(reserved))?;
    is_shown.then(|| job.boundary(limit_bytes))
}
