//! Bytes that may be compressed, and may be fewer than a header claims.

use super::{failure, read_failure};
use crate::Result;
use crate::error::bail;
use flate2::bufread::MultiGzDecoder;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// Deflate's best case is 258 bytes from two bits.
pub const LARGEST_INFLATION: u64 = 1032;

const GZIP_SIGNATURE: [u8; 2] = [0x1f, 0x8b];

/// A stream, and what is known of its length without reading it.
pub struct Source<'r> {
    reader: Box<dyn Read + 'r>,
    /// It has no more bytes left than this.
    most: u64,
    /// Whether it has exactly as many.
    is_exact: bool,
}

impl<'r> Source<'r> {
    /// A file's contents, inflated if they are gzipped. Its name has no say: browsers unpack some
    /// downloads and keep the name.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(failure)?;
        let length = length(&file)?;
        Self::new(BufReader::new(file), length)
    }

    /// A file's contents as they are, for a format that may begin as gzip does.
    pub fn plain(file: &'r File) -> Result<Self> {
        Ok(Self::uncompressed(file, length(file)?))
    }

    /// As [`open`](Self::open). A pipe has no length.
    pub fn new(mut reader: impl BufRead + 'r, length: Option<u64>) -> Result<Self> {
        Ok(if reader.fill_buf().map_err(failure)?.starts_with(&GZIP_SIGNATURE) {
            let most = length.unwrap_or(u64::MAX).saturating_mul(LARGEST_INFLATION);
            Self { reader: Box::new(MultiGzDecoder::new(reader)), most, is_exact: false }
        } else {
            Self::uncompressed(reader, length)
        })
    }

    fn uncompressed(reader: impl Read + 'r, length: Option<u64>) -> Self {
        Self { is_exact: length.is_some(), ..Self::exactly(reader, length.unwrap_or(u64::MAX)) }
    }

    pub fn exactly(reader: impl Read + 'r, length: u64) -> Self {
        Self { reader: Box::new(reader), most: length, is_exact: true }
    }

    /// How many bytes are left, if that is known.
    pub fn length(&self) -> Option<u64> {
        self.is_exact.then_some(self.most)
    }

    /// The next `count` bytes, which are part of a header.
    pub fn header(&mut self, count: usize) -> Result<Vec<u8>> {
        let bytes = self.up_to(count as u64)?;
        if bytes.len() < count {
            bail!(Io, "the file is truncated: it ends inside its header");
        }
        Ok(bytes)
    }

    /// All that is left, which must be the `needed` bytes of an array of this shape. Where the length
    /// rules that out, nothing is read.
    pub fn array(mut self, shape: &[usize], needed: usize) -> Result<Vec<u8>> {
        let needed = needed as u64;
        let found = if self.most < needed || (self.is_exact && self.most > needed) {
            self.most
        } else {
            let bytes = self.up_to(needed + 1)?;
            if bytes.len() as u64 == needed {
                return Ok(bytes);
            }
            bytes.len() as u64
        };
        let cause = if found < needed { "truncated" } else { "too long" };
        let found = match (self.is_exact, found < needed) {
            (true, _) => format!("not {found}"),
            (false, true) => format!("but at most {found} follow"),
            (false, false) => "but more follow".into(),
        };
        bail!(Io, "the data is {cause}: the shape {shape:?} takes {needed} bytes, {found}")
    }

    /// All that is left, unless that is more than `limit` bytes.
    #[cfg(feature = "csv")]
    pub fn rest(mut self, limit: u64) -> Result<Vec<u8>> {
        if !self.is_exact || self.most <= limit {
            let bytes = self.up_to(limit + 1)?;
            if bytes.len() as u64 <= limit {
                return Ok(bytes);
            }
        }
        bail!(Io, "it holds more than the limit of {limit} bytes")
    }

    fn up_to(&mut self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.append(&mut bytes, count).map(|()| bytes)
    }

    /// Adds up to `count` more to `bytes`, which grow with what is really there.
    pub fn append(&mut self, bytes: &mut Vec<u8>, count: u64) -> Result<()> {
        let added = self.reader.by_ref().take(count).read_to_end(bytes).map_err(read_failure)?;
        self.most = self.most.saturating_sub(added as u64);
        Ok(())
    }
}

/// A pipe has none.
fn length(file: &File) -> Result<Option<u64>> {
    let metadata = file.metadata().map_err(failure)?;
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// Fills `bytes` from this position on. Several threads can do so at once.
pub fn read_at(file: &File, position: u64, bytes: &mut [u8]) -> Result<()> {
    struct From<'f>(&'f File, u64);

    impl Read for From<'_> {
        fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
            #[cfg(unix)]
            let count = std::os::unix::fs::FileExt::read_at(self.0, bytes, self.1)?;
            #[cfg(windows)]
            let count = std::os::windows::fs::FileExt::seek_read(self.0, bytes, self.1)?;
            self.1 += count as u64;
            Ok(count)
        }
    }
    From(file, position).read_exact(bytes).map_err(read_failure)
}
