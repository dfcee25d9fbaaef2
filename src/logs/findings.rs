//! What one process's messages amount to, and which finding matters most.

use std::cmp::Reverse;

use crate::run::{Facts, Framework, Memory, Variety};

const MOST_KEPT: usize = 16;
/// A sign of loading further than this from a failure is not about it.
const NEAR_BYTES: u64 = 6000;

#[derive(Default)]
pub struct Findings {
    /// Of the mark being read, not counting white space.
    pub position: u64,
    found: Vec<(u64, Facts)>,
    /// Where a loader's frame, or an unfinished loading bar, was last seen.
    pub loader_frame_at: Option<u64>,
    pub loading_bar_at: Option<u64>,
}

pub fn failure(framework: Framework, memory: Memory) -> Facts {
    Facts { is_oom: true, framework, memory: Some(memory), ..Facts::default() }
}

/// Something that is no memory failure, though people take it for one.
pub fn remark(framework: Framework, variety: Variety) -> Facts {
    Facts { framework, variety: Some(variety), ..Facts::default() }
}

impl Findings {
    /// A message that is printed again, as in a traceback and then in a summary, stays one finding.
    pub fn add(&mut self, mut facts: Facts) {
        let near = |at: &u64| self.position - at < NEAR_BYTES;
        facts.while_loading |= facts.is_oom && [self.loader_frame_at, self.loading_bar_at].iter().flatten().any(near);
        if let Some(index) = self.found.iter().rposition(|(_, old)| is_repeat(old, &facts)) {
            facts = merged(self.found.remove(index).1, facts);
        }
        if self.found.len() == MOST_KEPT {
            self.found.remove(self.found.iter().position(|(_, old)| !old.is_oom).unwrap_or(0));
        }
        self.found.push((self.position, facts));
    }

    /// The latest finding that `wanted` accepts.
    pub fn last(&mut self, wanted: impl Fn(&Facts) -> bool) -> Option<&mut Facts> {
        self.found.iter_mut().rev().map(|(_, facts)| facts).find(|facts| wanted(facts))
    }

    /// The latest failure, if it was only just printed.
    pub fn recent_failure(&mut self) -> Option<&mut Facts> {
        let position = self.position;
        self.found.iter_mut().rfind(|(at, facts)| facts.is_oom && position - at < NEAR_BYTES).map(|(_, facts)| facts)
    }

    /// Takes out the latest finding that `wanted` accepts, for a later message to complete.
    pub fn take(&mut self, wanted: impl Fn(&Facts) -> bool) -> Option<Facts> {
        Some(self.found.remove(self.found.iter().rposition(|(_, facts)| wanted(facts))?).1)
    }

    pub fn into_facts(self) -> Vec<Facts> {
        // A bar that the failure cut short is drawn once more as the program ends.
        let cut_short = |at: u64| self.loading_bar_at.is_some_and(|bar| bar > at && bar - at < NEAR_BYTES);
        let finish = |(at, facts): &(u64, Facts)| Facts {
            while_loading: facts.while_loading || cut_short(*at),
            ..facts.clone()
        };
        self.found.iter().map(finish).collect()
    }
}

fn is_repeat(old: &Facts, new: &Facts) -> bool {
    fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
        a.is_none() || b.is_none() || a == b
    }
    let figures = |facts: &Facts| [facts.requested_bytes, facts.allocated_bytes, facts.free_bytes, facts.device_index];
    (old.is_oom, old.framework, old.memory, old.variety) == (new.is_oom, new.framework, new.memory, new.variety)
        && figures(old).iter().zip(&figures(new)).all(|(a, b)| agree(a, b))
        && agree(&old.shape, &new.shape)
        && (old.framework != Framework::PyTorch || figures(old) == figures(new))
}

/// What `first` says, completed by `second`.
pub fn merged(first: Facts, second: Facts) -> Facts {
    Facts {
        memory: first.memory.or(second.memory),
        requested_bytes: first.requested_bytes.or(second.requested_bytes),
        capacity_bytes: first.capacity_bytes.or(second.capacity_bytes),
        allocated_bytes: first.allocated_bytes.or(second.allocated_bytes),
        card_bytes: first.card_bytes.or(second.card_bytes),
        node: first.node.or(second.node),
        op: first.op.or(second.op),
        shape: first.shape.or(second.shape),
        dtype: first.dtype.or(second.dtype),
        device_index: first.device_index.or(second.device_index),
        holders: if first.holders.is_empty() { second.holders } else { first.holders },
        while_loading: first.while_loading || second.while_loading,
        ..first
    }
}

/// Failures come before remarks, and those with figures before those without. A process's last
/// failure is the one that ended it. Where there is a failure, harmless warnings are left out.
pub fn rank(sources: Vec<Vec<Facts>>) -> Vec<Facts> {
    let mut all: Vec<Facts> = sources.into_iter().flat_map(|facts| facts.into_iter().rev()).collect();
    let weight = |facts: &Facts| match (facts.is_oom, facts.variety) {
        (true, Some(Variety::BareKill)) => 4,
        (true, _) if facts.requested_bytes.or(facts.allocated_bytes).is_some() => 7,
        (true, Some(Variety::Driver)) => 5,
        (true, _) => 6,
        (false, Some(Variety::HarmlessWarning)) => 1,
        (false, Some(Variety::DeviceListing | Variety::XlaOnlyListing)) => 0,
        (false, _) if facts.framework == Framework::NvidiaSmi => 2,
        (false, _) => 3,
    };
    all.sort_by_key(|facts| Reverse(weight(facts)));
    let best = all.first().map_or(0, weight);
    all.retain(|facts| best < 5 || ![0, 1, 4].contains(&weight(facts)));
    all.truncate(MOST_KEPT);
    all
}
