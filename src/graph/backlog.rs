//! Bounds the pending graph.
//!
//! Counting a node's pending ancestors exactly would take a walk for each op. Two cheap upper bounds
//! serve instead: the sum over its inputs, which is loose where they share ancestors, and all that
//! the thread has recorded since the oldest of them, which is loose where it did other work. Both
//! depend on this thread's program alone, so the graph is flushed at repeatable points.

use std::cell::Cell;

/// A node that waits on this much is evaluated at once.
const LIMIT: u32 = 8192;

/// A buffer that pending work may be keeping alive counts as one node for each so many bytes.
const BYTES_PER_NODE: usize = 16 << 10;

/// After uploads of this size, all pending work is looked at: many small results can each keep a
/// batch alive, and none of them be overdue.
pub const HOARD_BYTES: usize = LIMIT as usize * BYTES_PER_NODE;

/// A handful of operands is never too many, whatever their size.
const HEAVIEST_BUFFER: u32 = LIMIT / 8;

thread_local! {
    /// The weight of all that this thread has recorded and stored.
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

/// How much must run, or be kept, before a node has its value.
#[derive(Clone, Copy)]
pub struct Backlog {
    weight: u32,
    /// The clock when the oldest pending ancestor was recorded.
    since: u64,
}

impl Backlog {
    pub const NONE: Self = Self { weight: 0, since: u64::MAX };

    /// That of a node that has just got its buffer.
    pub fn stored(bytes: usize) -> Self {
        let weight = (bytes / BYTES_PER_NODE).min(HEAVIEST_BUFFER as usize) as u32;
        CLOCK.set(CLOCK.get() + u64::from(weight));
        Self { weight, ..Self::NONE }
    }

    /// That of two inputs together.
    #[inline]
    pub fn join(self, other: Self) -> Self {
        Self {
            weight: self.weight.saturating_add(other.weight),
            since: self.since.min(other.since),
        }
    }

    /// That of a new node whose inputs have this one.
    #[inline]
    pub fn next(self) -> Self {
        let now = CLOCK.replace(CLOCK.get() + 1);
        let since = self.since.min(now);
        // The oldest pending ancestor may read a buffer that is older still.
        let recorded = now - since + u64::from(HEAVIEST_BUFFER);
        Self { weight: u64::from(self.weight).min(recorded) as u32 + 1, since }
    }

    /// That of a node that only shows what has this one. If that is stored, or nothing, the node is
    /// never worth storing, and must not age like work that is left undone.
    #[inline]
    pub fn shown(self) -> Option<Self> {
        (self.since == u64::MAX).then_some(Self { weight: self.weight + 1, ..self })
    }

    /// Whether an evaluation may well have come since its oldest pending ancestor.
    #[inline]
    pub fn is_old(self) -> bool {
        CLOCK.get().saturating_sub(self.since) > u64::from(HEAVIEST_BUFFER)
    }

    pub fn is_over_limit(self) -> bool {
        self.weight >= LIMIT
    }
}
