//! Examples on the device, their batches, and the files that they come in.

mod arrays;
#[cfg(feature = "csv")]
mod csv;
mod dataset;
mod labels;
mod loader;
mod mnist;

pub use arrays::{read_floats, read_labels};
#[cfg(feature = "csv")]
pub use csv::{Column, Csv, Table};
pub use dataset::Dataset;
pub use loader::Loader;
pub use mnist::Mnist;
