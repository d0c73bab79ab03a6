//! The four IDX files of an MNIST-format set.

use super::{Dataset, labels};
use crate::error::bail;
use crate::{Device, Error, Result, Tensor, io};
use std::fs;
use std::path::{Path, PathBuf};

/// More classes than any set has. A model's last layer is sized by the largest label.
const MOST_CLASSES: usize = 1 << 20;

/// A set in the format of MNIST, such as Fashion-MNIST, KMNIST or a split of EMNIST.
///
/// Both parts hold images of shape `[examples, height, width]` in the files' type, which is u8 in all
/// of those, and labels as u32.
#[derive(Clone, Debug)]
pub struct Mnist {
    /// The examples to learn from.
    pub train: Dataset<2>,
    /// The examples to be judged on.
    pub test: Dataset<2>,
    /// One more than the largest label.
    pub classes: usize,
}

impl Mnist {
    /// Reads `train-images-idx3-ubyte`, `train-labels-idx1-ubyte` and their two `t10k` twins.
    ///
    /// Each may be gzipped. The names may be in any letter case, share a prefix, have `test` for
    /// `t10k`, and have dots or underscores for dashes.
    pub fn read(folder: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let [train_images, train_labels, test_images, test_labels] = find_files(folder.as_ref())?;
        let (train, train_classes) = read_examples(&train_images, &train_labels, device)?;
        let (test, test_classes) = read_examples(&test_images, &test_labels, device)?;
        let (one, other) = (&train.tensors()[0].shape()?[1..], &test.tensors()[0].shape()?[1..]);
        if one != other {
            let (first, second) = (train_images.display(), test_images.display());
            bail!(
                Shape,
                "the images in {first} are {one:?} pixels, but those in {second} are {other:?}"
            );
        }
        Ok(Self { train, test, classes: train_classes.max(test_classes) })
    }
}

fn find_files(folder: &Path) -> Result<[PathBuf; 4]> {
    let files = list(folder)
        .map_err(|error| io::failure(format!("cannot list {}: {error}", folder.display())))?;
    let find = |splits: &[&str], content: &str| {
        let endings: Vec<_> = splits.iter().map(|split| format!("{split}-{content}")).collect();
        let mut found = Vec::new();
        for (name, path) in &files {
            let prefix = endings.iter().find_map(|ending| name.strip_suffix(ending));
            found.extend(prefix.map(|prefix| (prefix, path.clone())));
        }
        match &found[..] {
            [only] => Ok(only.clone()),
            [] => bail!(Io, "{} has no {}, plain or .gz", folder.display(), endings.join(" or ")),
            [(_, one), (_, other), ..] => Err(several_sets(one, other)),
        }
    };
    let set = [
        find(&["train"], "images-idx3-ubyte")?,
        find(&["train"], "labels-idx1-ubyte")?,
        find(&["t10k", "test"], "images-idx3-ubyte")?,
        find(&["t10k", "test"], "labels-idx1-ubyte")?,
    ];
    let (first_prefix, first_path) = &set[0];
    if let Some((_, stray)) = set.iter().find(|(prefix, _)| prefix != first_prefix) {
        return Err(several_sets(first_path, stray));
    }
    Ok(set.map(|(_, path)| path))
}

fn several_sets(one: &Path, other: &Path) -> Error {
    let (one, other) = (one.display(), other.display());
    io::failure(format!("{one} and {other} are from different sets; give each a folder of its own"))
}

/// The files in `folder`, by their names in lower case, with dashes as separators and no `.gz`.
fn list(folder: &Path) -> std::io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if !name.starts_with('.') && !entry.path().is_dir() {
            files.push((name.trim_end_matches(".gz").replace(['.', '_'], "-"), entry.path()));
        }
    }
    // Downloaders leave an archive beside its unpacked copy. The order makes the choice repeatable.
    files.sort_unstable();
    files.dedup_by(|later, first| later.0 == first.0);
    Ok(files)
}

/// The examples, and one more than their largest label.
fn read_examples(
    image_file: &Path,
    label_file: &Path,
    device: &Device,
) -> Result<(Dataset<2>, usize)> {
    let (images, labels) = (read_array(image_file, 3, device)?, read_array(label_file, 1, device)?);
    let labels = io::loading(label_file, || labels::of_tensor(&labels, MOST_CLASSES))?;
    let count = images.shape()?[0];
    if count != labels.len() {
        let (first, second) = (image_file.display(), label_file.display());
        bail!(Shape, "{first} has {count} images, but {second} has {} labels", labels.len());
    }
    let classes = labels.iter().max().map_or(0, |&largest| largest as usize + 1);
    Ok((Dataset::new([images, Tensor::from_slice(&labels, [count], device)?])?, classes))
}

fn read_array(path: &Path, axes: usize, device: &Device) -> Result<Tensor> {
    let array = io::load_idx(path, device)?;
    io::loading(path, || match array.shape()? {
        shape if shape.len() != axes => {
            bail!(Shape, "expected {axes} axes, not the shape {shape:?}")
        }
        shape if shape.contains(&0) => bail!(Shape, "it is empty: its shape is {shape:?}"),
        _ => Ok(()),
    })?;
    Ok(array)
}
