//! Linux: `/proc`, cgroups, signals and process trees.

pub mod host;
pub mod interrupt;
pub mod keeper;
pub mod process;
pub mod tree;

/// The value of a line such as `VmHWM:  1234 kB`, in bytes.
fn kib_field(text: &str, name: &str) -> Option<u64> {
    field(text, name)?.checked_mul(1024)
}

/// The number after `name` on the line that starts with it.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == name).then(|| words.next()?.parse().ok())?
    })
}
