//! What to run next, and what the probes so far amount to. Pure: data in, data out.

mod aim;
#[cfg(test)]
mod aiming_tests;
mod answer;
mod batches;
mod bracket;
mod course;
mod divisors;
mod hint;
mod length;
mod maximize;
mod phases;
mod pool;
#[cfg(test)]
mod pool_tests;
mod postmortem;
mod recommend;
#[cfg(test)]
mod recommending_tests;
mod requests;
mod terms;
#[cfg(test)]
mod tests;
mod trials;

pub use course::{Course, forecast};
pub use hint::Hint;
pub use postmortem::Postmortem;
