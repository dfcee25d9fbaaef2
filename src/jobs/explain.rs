//! Reading a log, and explaining it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use crate::run::{Error, Explanation, Result, bad_input};
use crate::{diagnose, logs};

/// With no `path`, reads standard input.
pub fn explain(path: Option<&Path>, batch: Option<u64>) -> Result<Explanation> {
    let name = path.unwrap_or(Path::new("standard input"));
    let mut input: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(Error::file("read", path))?),
        None => Box::new(io::stdin()),
    };
    let (mut reader, mut buffer) = (logs::Reader::default(), vec![0; 1 << 18]);
    let (mut first, mut blank) = (true, true);
    loop {
        let piece = match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => &buffer[..count],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(Error::file("read", name)(error)),
        };
        let packed: [&[u8]; 4] = [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];
        if std::mem::take(&mut first) && packed.iter().any(|magic| piece.starts_with(magic)) {
            return Err(bad_input!(
                "{} is compressed. Unpack it first, as in `zcat FILE | batchfit explain`",
                name.display()
            ));
        }
        blank &= !piece.iter().any(u8::is_ascii_graphic);
        reader.feed(piece);
    }
    if blank {
        return Err(bad_input!(
            "{} is empty. Give a log that holds the error; most programs write it to standard error, so save it with 2>&1",
            name.display()
        ));
    }
    Ok(diagnose::explain(reader.finish(), batch))
}
