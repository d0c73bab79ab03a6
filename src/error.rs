//! Errors, which travel with tensors until one is read.

use crate::graph::Site;
use std::fmt;
use std::sync::Arc;

/// A result whose error is ours unless said otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in which op, and on which line of the user's program.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    site: Option<Site>,
}

/// The family that an [`Error`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes or axes do not fit.
    Shape,
    /// An element type does not fit.
    DType,
    /// Some other argument or setting makes no sense.
    Argument,
    /// An index or label is out of range.
    Index,
    /// A gradient does not exist, or no longer does.
    Gradient,
    /// A device is missing, differs between operands, or failed.
    Device,
    /// An allocation could not be met.
    OutOfMemory,
    /// A file cannot be read or written, or is damaged.
    Io,
    /// A result holds a NaN, and [`Device::set_find_nan`](crate::Device::set_find_nan) is on.
    NaN,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self(Arc::new(Details { kind, message, site: None }))
    }

    /// The family of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Blames `site`, unless an earlier op is to blame.
    pub(crate) fn at(mut self, site: Site) -> Self {
        if self.0.site.is_none() {
            Arc::make_mut(&mut self.0).site = Some(site);
        }
        self
    }
}

/// Returns an error of the given kind, with a message in `format!`'s syntax.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use bail;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.site {
            Some(site) => write!(f, "{}: {} (at {})", site.op, self.0.message, site.line()),
            None => f.write_str(&self.0.message),
        }
    }
}

/// The same text as `Display`, since this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<fusegrad_kernels::Error> for Error {
    fn from(error: fusegrad_kernels::Error) -> Self {
        let kind = match error {
            fusegrad_kernels::Error::OutOfMemory { .. }
            | fusegrad_kernels::Error::TooLarge { .. } => ErrorKind::OutOfMemory,
            fusegrad_kernels::Error::IndexOutOfRange { .. } => ErrorKind::Index,
            fusegrad_kernels::Error::Registry(_) => ErrorKind::Argument,
            _ => ErrorKind::Device,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<crate::registry::RegistryError> for Error {
    fn from(error: crate::registry::RegistryError) -> Self {
        fusegrad_kernels::Error::from(error).into()
    }
}
