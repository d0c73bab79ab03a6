//! Values as strings of words, which are the keys of caches.

use std::hash::{Hash, Hasher};

/// Keeps all that it is given, so unequal values never collide. Most fields are small, and a node
/// usually fits in one word.
pub struct Words<'k> {
    key: &'k mut Vec<u64>,
    /// Seven bits for each field since the last flush, behind a leading 1.
    packed: u64,
}

impl<'k> Words<'k> {
    /// The field that says that the next word is one large value.
    const LARGE: u64 = 127;

    /// Appends to `key`, which is complete after a flush.
    #[inline]
    pub fn new(key: &'k mut Vec<u64>) -> Self {
        Self { key, packed: 1 }
    }

    /// The words of one value.
    pub fn of(value: impl Hash) -> Vec<u64> {
        let mut key = Vec::new();
        let mut words = Words::new(&mut key);
        value.hash(&mut words);
        words.flush();
        key
    }

    /// Appends another key.
    pub fn write_words(&mut self, words: &[u64]) {
        self.write_usize(words.len());
        self.flush();
        self.key.extend(words);
    }

    #[inline]
    pub fn flush(&mut self) {
        self.key.push(std::mem::replace(&mut self.packed, 1));
    }
}

impl Hasher for Words<'_> {
    #[inline]
    fn write_u64(&mut self, value: u64) {
        if self.packed >> 57 != 0 {
            self.flush();
        }
        self.packed = self.packed << 7 | value.min(Self::LARGE);
        if value >= Self::LARGE {
            self.flush();
            self.key.push(value);
        }
    }

    #[inline]
    fn write_usize(&mut self, value: usize) {
        self.write_u64(value as u64);
    }

    #[inline]
    fn write_u32(&mut self, value: u32) {
        self.write_u64(value.into());
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn finish(&self) -> u64 {
        unreachable!("the words are the result")
    }
}
