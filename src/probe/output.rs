//! What a workload prints: kept within bounds, logged, and read for signs of a memory failure.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::logs;
use crate::run::{Error, Facts, Result, text};

/// So much of the start is kept, and so much of the end.
const KEPT_BYTES: usize = 512 << 10;
const QUOTED_LINES: usize = 20;

#[derive(Default)]
pub struct Output {
    log: Option<(File, PathBuf)>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped_bytes: u64,
    reader: logs::Reader,
}

pub struct Printed {
    /// The start and the end.
    pub text: String,
    /// What matters most in it.
    pub finding: Option<Facts>,
}

impl Output {
    pub fn logged_to(path: &Path) -> Result<Self> {
        let create = || path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(path));
        Ok(Self { log: Some((create().map_err(Error::file("write", path))?, path.to_owned())), ..Self::default() })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.reader.feed(bytes);
        let (early, late) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend(early);
        self.tail.extend(late);
        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        self.dropped_bytes += self.tail.drain(..excess).len() as u64;
        self.write(early)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.log.as_mut().map_or(Ok(()), |(file, path)| file.write_all(bytes).map_err(Error::file("write", path)))
    }

    pub fn finish(mut self) -> Result<Printed> {
        let mut rest = match self.dropped_bytes {
            0 => Vec::new(),
            bytes => format!("\n[batchfit left out {bytes} bytes here]\n").into_bytes(),
        };
        rest.extend(&self.tail);
        self.write(&rest)?;
        self.head.extend(rest);
        let finding = self.reader.finish().into_iter().next();
        Ok(Printed { text: String::from_utf8_lossy(&self.head).into_owned(), finding })
    }
}

impl Printed {
    /// `what` happened, followed by the last lines that were printed.
    pub fn after(&self, what: &str) -> String {
        let lines = self.text.lines().rev().filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
        let mut last: Vec<_> =
            lines.take(QUOTED_LINES).map(|line| text::shorten(&console::strip_ansi_codes(line), 400)).collect();
        last.push(if last.is_empty() { what.to_owned() } else { format!("{what}. Its output ends:") });
        last.reverse();
        last.join("\n")
    }
}
