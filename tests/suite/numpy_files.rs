//! NumPy's npy and npz files.

use crate::files::{assert_round_trips, assert_truncation_is_found, load_bytes};
use crate::harness::*;
use fusegrad::ErrorKind::{Argument, Io, Shape};
use fusegrad::{data, io};
use std::io::{Cursor, Write};
use tempfile::tempdir;
use zip::write::SimpleFileOptions;

pub fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn load_npy(bytes: &[u8]) -> Result<Tensor> {
    Ok(load_bytes("array.npy", bytes)?["array"].clone())
}

pub fn npz(method: zip::CompressionMethod, array: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("w.npy", SimpleFileOptions::default().compression_method(method)).unwrap();
    archive.write_all(array).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_type_of_numpy_comes_back() -> Result<()> {
    assert_round_trips("arrays.NPZ", &[F32, F64, F16, I32, U32, I64, U8, I8, Bool]);
    let (folder, device) = (tempdir().unwrap(), device());
    let (path, x) = (folder.path().join("one.npy"), noise(&[2, 3], 0, &device).t());
    io::save(&path, [("x", &x)])?;
    assert_values(&io::load_one(&path, &device)?, &read(&x));
    Ok(())
}

#[test]
fn fortran_order_big_endian_and_compression_load() -> Result<()> {
    let fortran = npy("'|u1'", "True", "(2, 3)", &[1, 4, 2, 5, 3, 6]);
    let compressed = load_bytes("a.npz", &npz(zip::CompressionMethod::Deflated, &fortran))?;
    for tensor in [&load_npy(&fortran)?, &compressed["w"]] {
        assert_eq!(tensor.shape()?, [2, 3]);
        assert_values(tensor, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    }
    assert_values(&load_npy(&npy("'>f4'", "False", "()", &[0x3f, 0x80, 0, 0]))?, &[1.0]);
    assert_values(&load_npy(&npy("'>i2'", "False", "(2,)", &[0xff, 0xfe, 1, 0]))?, &[-2.0, 256.0]);
    Ok(())
}

#[test]
fn damaged_files_and_foreign_types_are_refused() {
    assert_truncation_is_found("cut.npy");
    assert_truncation_is_found("cut.npz");
    let load = |descr, shape| load_npy(&npy(descr, "False", shape, &[0; 8]));
    assert_error(load("'<f4'", "(1000000000000,)"), Io, &["array.npy", "truncated"]);
    assert_error(load("'<f4'", "(1,)"), Io, &["array.npy", "too long"]);
    assert_error(load("'<f4'", "(4294967296, 4294967296)"), Shape, &["array.npy", "too large"]);
    assert_error(load("'<f4'", "(-2,)"), Io, &["array.npy", "shape"]);
    assert_error(load("'<c8'", "(1,)"), ErrorKind::DType, &["array.npy", "c8"]);
    assert_error(load("'|O'", "(1,)"), ErrorKind::DType, &["|O"]);
    assert_error(load("[('a', '<f8')]", "(1,)"), ErrorKind::DType, &["records"]);
    assert_error(load_npy(b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), Io, &["too large"]);

    let mut flipped = npz(zip::CompressionMethod::Stored, &npy("'|u1'", "False", "(4,)", b"data"));
    let position = flipped.windows(4).position(|bytes| bytes == b"data").unwrap();
    flipped[position] ^= 1;
    assert_error(load_bytes("a.npz", &flipped), Io, &["a.npz", "\"w\"", "checksum"]);
}

#[test]
fn an_entry_is_not_inflated_unless_its_header_agrees_with_its_size() {
    let damaged = |shape| {
        let array = npy("'|u1'", "False", shape, &vec![0; 1 << 20]);
        let mut archive = npz(zip::CompressionMethod::Deflated, &array);
        // Whatever inflates the entry to its end meets this checksum.
        let directory = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
        archive[directory + 16] ^= 1;
        (archive, directory)
    };
    let load = |shape| load_bytes("a.npz", &damaged(shape).0);
    assert_error(load("(1048576,)"), Io, &["checksum"]);
    assert_error(load("(4,)"), Io, &["too long", "takes 4 bytes"]);
    assert_error(load("(1048577,)"), Io, &["truncated"]);

    let (mut archive, directory) = damaged("(4,)");
    archive[directory + 27] = 0x7f;
    assert_error(load_bytes("a.npz", &archive), Io, &["cannot hold", "\"w\""]);
}

#[test]
fn numpys_wide_types_become_features_and_labels() -> Result<()> {
    let (folder, device) = (tempdir().unwrap(), device());
    let path = folder.path().join("y.npy");
    for dtype in [F64, I64] {
        io::save(&path, [("y", upload(&[2.0, 0.0, 7.0], &[3], dtype, &Device::cpu()))])?;
        assert_eq!(data::read_floats(&path, &device)?.to_vec::<f32>()?, [2.0, 0.0, 7.0]);
        assert_eq!(data::read_labels(&path, 8, &device)?.to_vec::<u32>()?, [2, 0, 7]);
        let parts = ["y.npy", "index 2", "label 7"];
        assert_error(data::read_labels(&path, 7, &device), ErrorKind::Index, &parts);
    }
    Ok(())
}

#[test]
fn what_numpy_cannot_hold_is_not_saved() {
    let (folder, device) = (tempdir().unwrap(), device());
    let (x, path) = (vector(&[1.0], &device), |name| folder.path().join(name));
    assert_error(io::save(path("a.npy"), [("x", &x), ("y", &x)]), Argument, &["one tensor"]);
    let metadata = [("step".into(), "1".into())].into();
    let with_metadata = io::save_with_metadata(path("a.npz"), [("x", &x)], &metadata);
    assert_error(with_metadata, Argument, &["metadata"]);
    assert_error(io::save(path("a.npz"), [("x", x.cast(BF16))]), ErrorKind::DType, &["bf16"]);
}
