//! Reading other frameworks' failure text.
//!
//! Lines are cleaned and sorted by the process that wrote them. All white space is then removed,
//! which undoes hard wraps, and each framework's rules fire at their marks in what is left.

mod clean;
mod figures;
mod findings;
mod jax;
mod linux;
mod llama_cpp;
mod numpy;
mod nvidia_smi;
mod onnx_runtime;
mod pytorch;
mod rust;
mod source;
mod tensorflow;
#[cfg(test)]
mod tests;
mod vllm;

use encoding_rs::{Decoder, UTF_8};

use crate::run::{Facts, text};
use clean::Cleaner;
use findings::Findings;
use source::{Scene, Sources};

/// A longer line is handled in pieces, so that it costs no memory.
const LONGEST_LINE: usize = 1 << 16;

/// A mark in text with no white space, and what to do where it is found.
type Rule = (&'static str, fn(&Scene, &mut Findings));

const RULES: &[&[Rule]] = &[
    tensorflow::RULES,
    pytorch::RULES,
    jax::RULES,
    onnx_runtime::RULES,
    rust::RULES,
    vllm::RULES,
    llama_cpp::RULES,
    numpy::RULES,
    linux::RULES,
    nvidia_smi::RULES,
];

/// Reads a log of any length in bounded memory.
#[derive(Default)]
pub struct Reader {
    /// The first bytes, until there are enough to show the encoding.
    start: Vec<u8>,
    started: bool,
    utf16: Option<Decoder>,
    line: Vec<u8>,
    cleaner: Cleaner,
    sources: Sources,
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) {
        if self.started {
            return self.decode(bytes);
        }
        self.start.extend(bytes);
        if self.start.len() >= 4 {
            self.begin();
        }
    }

    fn begin(&mut self) {
        let start = std::mem::take(&mut self.start);
        let (encoding, mark) = text::sniff(&start);
        // Every message is ASCII, so only UTF-16 needs decoding: other text around it is skipped.
        self.utf16 = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        self.started = true;
        self.decode(&start[mark..]);
    }

    fn decode(&mut self, bytes: &[u8]) {
        let Some(decoder) = &mut self.utf16 else { return self.split(bytes) };
        let mut decoded = String::with_capacity(2 * bytes.len() + 8);
        let _ = decoder.decode_to_string(bytes, &mut decoded, false);
        self.split(decoded.as_bytes());
    }

    fn split(&mut self, bytes: &[u8]) {
        let mut from = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            if self.line.is_empty() {
                self.cleaner.clean(&bytes[from..end], &mut self.sources);
            } else {
                self.line.extend(&bytes[from..end]);
                self.end_line();
            }
            from = end + 1;
        }
        self.line.extend(&bytes[from..]);
        if self.line.len() >= LONGEST_LINE {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        self.cleaner.clean(&self.line, &mut self.sources);
        self.line.clear();
    }

    /// All that the log shows, with the finding that matters most first.
    pub fn finish(mut self) -> Vec<Facts> {
        if !self.started {
            self.begin();
        }
        self.end_line();
        self.cleaner.flush(&mut self.sources);
        findings::rank(self.sources.finish())
    }
}

pub fn read_text(text: &str) -> Vec<Facts> {
    let mut reader = Reader::default();
    reader.feed(text.as_bytes());
    reader.finish()
}
