//! What the judge makes of one launch.

use crate::judge::notice::Notice;
use crate::protocol::recording::Blocks;
use crate::protocol::request::Request;
use crate::protocol::trace::Trace;
use crate::run::{Cause, Clues, Input, Probe};

/// A request, its probe, and what else came of it.
#[derive(Clone, Debug, Default)]
pub struct Judged {
    pub request: Request,
    pub probe: Probe,
    /// The request to make in its place, where the way of running it is to blame for the outcome.
    pub again: Option<Request>,
    /// What it would be if the script's work follows its batch, though the model took another.
    pub if_following: Option<Box<Probe>>,
    pub trace: Option<Trace>,
    /// Of its fullest card.
    pub blocks: Option<Blocks>,
    pub held: Vec<(f64, u64)>,
    pub input: Option<Input>,
    /// A cause that the failure's wording gives.
    pub stated_cause: Option<Cause>,
    pub notices: Vec<Notice>,
    pub clues: Clues,
}
