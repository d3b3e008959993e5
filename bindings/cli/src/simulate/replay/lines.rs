//! A file's lines, decompressed and decoded.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::progress::Progress;
use crate::system;

const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_LINE_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// Counts the bytes that are read from the file, below the decompression.
struct Counted {
    file: system::File,
    bytes: Rc<Cell<u64>>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.bytes.set(self.bytes.get() + count as u64);
        Ok(count)
    }
}

pub struct Lines {
    text: BufReader<Box<dyn Read>>,
    /// The number of the last line that was read, from 1.
    pub number: u64,
    ended_with_return: bool,
    file_bytes: u64,
    bytes_read: Rc<Cell<u64>>,
    progress: Progress,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let file_bytes =
            system::file_size(path)?.context("it is read more than once, so it must be a plain file")?;
        ensure!(file_bytes <= MAX_FILE_BYTES, "the file is past the limit of 2 GiB");
        let bytes_read = Rc::default();
        let mut bytes: Box<dyn Read> =
            Box::new(Counted { file: system::open(path)?, bytes: Rc::clone(&bytes_read) });
        if path.extension().is_some_and(|extension| extension == "gz") {
            bytes = Box::new(MultiGzDecoder::new(bytes));
        }
        let text = DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(bytes);
        Ok(Self {
            text: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)),
            number: 0,
            ended_with_return: false,
            file_bytes,
            bytes_read,
            progress: Progress::new("reading"),
        })
    }

    /// The next line, which may end in `\n`, `\r\n` or `\r`.
    pub fn next(&mut self) -> Result<Option<String>> {
        if self.ended_with_return && self.text.fill_buf()?.first() == Some(&b'\n') {
            self.text.consume(1);
        }
        if self.text.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        if self.number.is_multiple_of(4_096) {
            self.progress.show(self.bytes_read.get() as f64 / self.file_bytes as f64);
        }

        let mut line = Vec::new();
        loop {
            let buffer = self.text.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let is_last_piece = end.is_some() || buffer.is_empty();
            self.ended_with_return = end.is_some_and(|end| buffer[end] == b'\r');
            line.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.text.consume(used);
            ensure!(line.len() <= MAX_LINE_BYTES, "line {} is past the limit of 1 MiB", self.number);
            if is_last_piece {
                return Ok(Some(String::from_utf8(line)?));
            }
        }
    }
}
