//! What the current thread is recording for.

use std::cell::Cell;
use std::panic::Location;
use std::thread::LocalKey;

/// The public op that the user called, and where.
#[derive(Clone, Copy)]
pub struct Site {
    pub op: &'static str,
    pub location: &'static Location<'static>,
}

thread_local! {
    static SITE: Cell<Option<Site>> = const { Cell::new(None) };
    static IS_TRACKING: Cell<bool> = const { Cell::new(true) };
    static IS_DIFFERENTIATING: Cell<bool> = const { Cell::new(false) };
    static IS_TRANSIENT: Cell<bool> = const { Cell::new(false) };
    static BACKWARD_SINCE: Cell<u64> = const { Cell::new(0) };
}

/// Runs `f` with `key` set to `value`, and restores it even if `f` panics.
#[inline]
pub fn scoped<T: Copy, R>(key: &'static LocalKey<Cell<T>>, value: T, f: impl FnOnce() -> R) -> R {
    struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<T>>, T);
    impl<T: Copy> Drop for Restore<T> {
        fn drop(&mut self) {
            self.0.replace(self.1);
        }
    }
    let _restore = Restore(key, key.replace(value));
    f()
}

impl Site {
    /// The site of the op in progress, or else that of the caller: an op made of other ops answers
    /// for all of them.
    #[track_caller]
    #[inline]
    pub fn of(op: &'static str) -> Self {
        SITE.get().unwrap_or(Self { op, location: Location::caller() })
    }

    /// The site of the op in progress.
    #[inline]
    pub fn current() -> Self {
        Self::of("tensor")
    }

    /// Runs `f` with its nodes and errors put down to this site.
    #[inline]
    pub fn enter<T>(self, f: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
        let visit = self.visit();
        f().map_err(|error| visit.blame(error))
    }

    /// Puts nodes down to this site until the result is dropped. Every op has a copy of whatever is
    /// generic around its body, and this is not.
    pub fn visit(self) -> Visit {
        Visit { site: self, outer: SITE.replace(Some(self)) }
    }

    /// Runs the user's code, whose ops answer for themselves.
    pub fn leave<R>(f: impl FnOnce() -> R) -> R {
        scoped(&SITE, None, f)
    }

    pub fn line(self) -> String {
        format!("{}:{}", self.location.file(), self.location.line())
    }
}

pub struct Visit {
    site: Site,
    outer: Option<Site>,
}

impl Visit {
    #[cold]
    pub fn blame(&self, error: crate::Error) -> crate::Error {
        error.at(self.site)
    }
}

impl Drop for Visit {
    #[inline(never)]
    fn drop(&mut self) {
        SITE.replace(self.outer);
    }
}

/// Runs `f` without recording history: what it makes on this thread has no gradient, and holds on
/// to nothing once it is evaluated.
pub fn no_grad<R>(f: impl FnOnce() -> R) -> R {
    scoped(&IS_TRACKING, false, f)
}

/// Runs `f` with history recorded, even inside [`no_grad`].
pub fn with_grad<R>(f: impl FnOnce() -> R) -> R {
    scoped(&IS_TRACKING, true, f)
}

#[inline]
pub fn is_tracking() -> bool {
    IS_TRACKING.get()
}

/// Runs `f`, which records a closure and takes its derivatives. Those passes end at what the closure
/// captures, so its ops keep their history even where a captured tensor has lost its own.
pub fn differentiating<R>(f: impl FnOnce() -> R) -> R {
    scoped(&IS_DIFFERENTIATING, true, || with_grad(f))
}

pub fn is_differentiating() -> bool {
    IS_DIFFERENTIATING.get()
}

/// Runs `f`, whose nodes are computed again for each evaluation that needs them. That suits one of many
/// tiles, which together would not fit in memory.
pub fn transient<R>(f: impl FnOnce() -> R) -> R {
    scoped(&IS_TRANSIENT, true, f)
}

#[inline]
pub fn is_transient() -> bool {
    IS_TRANSIENT.get()
}

/// Runs `f` as a backward pass whose first node will have this serial number.
pub fn in_backward<R>(serial: u64, f: impl FnOnce() -> R) -> R {
    scoped(&BACKWARD_SINCE, serial, f)
}

/// The first serial number of the backward pass in progress, or 0.
#[inline]
pub fn backward_since() -> u64 {
    BACKWARD_SINCE.get()
}
