//! What each report says, as a document that any format can show.

mod allocations;
mod answer;
mod comparison;
mod devices;
mod explanation;
mod models;
mod run;
mod settings;

pub use allocations::allocations;
pub use answer::{headline, recommendation, title};
pub use comparison::{comparison, labels};
pub use devices::devices;
pub use explanation::explanation;
pub use models::models;
pub use run::run;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// A screenful or two, with no charts.
    Brief,
    Full,
}
