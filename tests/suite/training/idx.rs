//! IDX files and MNIST-format sets, as they are shipped and as they are damaged.

use super::gzip;
use crate::harness::*;
use fusegrad::data::{self, Mnist};
use fusegrad::io;
use std::fs;
use std::path::Path;
use tempfile::TempDir;

const MNIST: &str = "SPLIT-CONTENT-idxN-ubyte";
const TRAIN_IMAGES: &str = "train-images-idx3-ubyte";

fn idx(shape: &[u32], bytes: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(bytes.iter().copied()).collect()
}

fn read_set(folder: &Path) -> Result<Mnist> {
    Mnist::read(folder, &device())
}

/// Writes a small set, with names that follow `pattern` and the test split called `test`.
fn write_set(folder: &TempDir, pattern: &str, test: &str, encode: fn(&[u8]) -> Vec<u8>) {
    for (split, content, shape, bytes) in [
        ("train", "images", &[2, 1, 2][..], &[1, 2, 3, 4][..]),
        ("train", "labels", &[2], &[0, 1]),
        (test, "images", &[1, 1, 2], &[5, 6]),
        (test, "labels", &[1], &[1]),
    ] {
        let name = pattern.replace("SPLIT", split).replace("CONTENT", content);
        let name = name.replace("idxN", &format!("idx{}", shape.len()));
        fs::write(folder.path().join(name), encode(&idx(shape, bytes))).unwrap();
    }
}

fn folder_with(pattern: &str, test: &str, encode: fn(&[u8]) -> Vec<u8>) -> TempDir {
    let folder = TempDir::new().unwrap();
    write_set(&folder, pattern, test, encode);
    folder
}

fn plain_set() -> TempDir {
    folder_with(MNIST, "t10k", <[u8]>::to_vec)
}

#[track_caller]
fn assert_reads(folder: &TempDir) {
    let Mnist { train, test, classes } = read_set(folder.path()).unwrap();
    assert_eq!((train.tensors()[0].shape().unwrap(), classes), (&[2, 1, 2][..], 2));
    assert_eq!(train.tensors().each_ref().map(read), [&[1.0, 2.0, 3.0, 4.0][..], &[0.0, 1.0]]);
    assert_eq!(test.tensors().each_ref().map(read), [&[5.0, 6.0][..], &[1.0]]);
}

#[track_caller]
fn assert_fails(folder: &TempDir, file: &str, cause: &str) {
    let message = format!("{:#}", read_set(folder.path()).unwrap_err());
    assert!(message.contains(file) && message.contains(cause), "{message}");
}

#[test]
fn reads_the_names_that_sets_ship_with() {
    for (pattern, test) in [
        (MNIST, "t10k"),
        ("SPLIT-CONTENT.idxN-ubyte", "t10k"),
        ("SPLIT_CONTENT_idxN_ubyte", "test"),
        ("SPLIT-CONTENT-idxN-ubyte.gz", "t10k"),
        ("emnist-digits-SPLIT-CONTENT-idxN-ubyte.gz", "test"),
        ("SPLIT-CONTENT-idxN-UBYTE.GZ", "T10K"),
    ] {
        // Browsers unpack some downloads and keep the name, so it says nothing of the content.
        assert_reads(&folder_with(pattern, test, <[u8]>::to_vec));
        assert_reads(&folder_with(pattern, test, gzip));
    }
}

#[test]
fn wide_elements_are_big_endian() -> Result<()> {
    let (folder, device) = (TempDir::new().unwrap(), device());
    let path = folder.path().join("array");
    for (code, element, dtype) in [
        (0x09, &(-2i8).to_be_bytes()[..], I8),
        (0x0b, &(-2i16).to_be_bytes(), I32),
        (0x0c, &(-2i32).to_be_bytes(), I32),
        (0x0d, &(-2f32).to_be_bytes(), F32),
        (0x0e, &(-2f64).to_be_bytes(), F64),
    ] {
        let mut bytes = idx(&[1], element);
        bytes[2] = code;
        fs::write(&path, bytes).unwrap();
        assert_eq!(io::load_idx(&path, &Device::cpu())?.dtype()?, dtype);
        assert_values(&data::read_floats(&path, &device)?, &[-2.0]);
        assert_error(data::read_labels(&path, 9, &device), ErrorKind::Index, &["array", "index 0"]);
    }
    Ok(())
}

#[test]
fn ignores_what_unpacking_leaves_behind() {
    let folder = folder_with("SPLIT-CONTENT.idxN-ubyte", "t10k", <[u8]>::to_vec);
    write_set(&folder, "SPLIT-CONTENT-idxN-ubyte.gz", "t10k", gzip);
    write_set(&folder, "._SPLIT-CONTENT-idxN-ubyte", "t10k", |_| Vec::new());
    fs::create_dir(folder.path().join(TRAIN_IMAGES)).unwrap();
    assert_reads(&folder);
}

#[test]
fn names_what_is_missing() {
    let folder = plain_set();
    let message = read_set(&folder.path().join("absent")).unwrap_err().to_string();
    assert!(message.contains("cannot list") && message.contains("absent"), "{message}");

    fs::remove_file(folder.path().join("t10k-labels-idx1-ubyte")).unwrap();
    assert_fails(&folder, "t10k-labels-idx1-ubyte", "has no");
}

#[test]
fn does_not_guess_between_sets() {
    let folder = plain_set();
    let [ours, other] = ["", "other-"].map(|p| folder.path().join(format!("{p}{TRAIN_IMAGES}")));
    fs::copy(&ours, other).unwrap();
    assert_fails(&folder, "other-train-images", "different sets");
    fs::remove_file(ours).unwrap();
    assert_fails(&folder, "other-train-images", "different sets");
}

#[test]
fn names_a_bad_file_and_the_cause() {
    let good = idx(&[2, 1, 2], &[1, 2, 3, 4]);
    let mut bad_checksum = gzip(&good);
    *bad_checksum.iter_mut().nth_back(4).unwrap() ^= 1;
    for (bytes, cause) in [
        (Vec::new(), "inside its header"),
        (good[..10].to_vec(), "inside its header"),
        (b"<!DOCTYPE html>".to_vec(), "not an IDX file: it starts with \"<!DO\""),
        (idx(&[2], &[0, 1]), "expected 3 axes"),
        (idx(&[2, 1, 2], &[1, 2, 3]), "takes 4 bytes, not 3"),
        (idx(&[u32::MAX; 3], &[1, 2, 3]), "too large"),
        (gzip(&idx(&[u32::MAX, 28, 28], &[1])), "truncated"),
        (idx(&[2, 1, 2], &[0; 5]), "too long"),
        (gzip(&idx(&[2, 1, 2], &[0; 5])), "too long"),
        (idx(&[0, 1, 2], &[]), "empty"),
        (idx(&[2, 0, 2], &[]), "empty"),
        (idx(&[3, 1, 2], &[0; 6]), "has 3 images, but"),
        (idx(&[2, 2, 1], &[0; 4]), "are [2, 1] pixels, but"),
        (bad_checksum, "checksum"),
    ] {
        let folder = plain_set();
        fs::write(folder.path().join(TRAIN_IMAGES), bytes).unwrap();
        assert_fails(&folder, TRAIN_IMAGES, cause);
    }
}

#[test]
fn an_archive_cut_anywhere_is_an_error() {
    let (folder, archive) = (plain_set(), gzip(&idx(&[2, 1, 2], &[1, 2, 3, 4])));
    for length in 0..archive.len() {
        fs::write(folder.path().join(TRAIN_IMAGES), &archive[..length]).unwrap();
        assert_fails(&folder, TRAIN_IMAGES, "truncated");
    }
}
