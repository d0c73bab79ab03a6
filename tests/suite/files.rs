//! Safetensors files, and what all formats share.

use crate::harness::*;
use fusegrad::ErrorKind::{Argument, Io, Shape};
use fusegrad::io;
use std::fs;
use std::path::Path;
use tempfile::tempdir;

/// Asserts that tensors of these types come back as they were, in any shape and from any view.
pub fn assert_round_trips(file_name: &str, dtypes: &[DType]) {
    let folder = tempdir().unwrap();
    let path = folder.path().join(file_name);
    in_each_type(dtypes, |device, dtype| {
        let matrix = upload(&[0.0, 1.5, -2.0, 100.0, NAN, INF], &[2, 3], dtype, device);
        let tensors = [
            ("layer.0/größe", matrix.clone()),
            ("transposed", matrix.t()),
            ("reversed", matrix.flip(1)),
            ("broadcast", matrix.slice(0, ..1).broadcast_to([4, 3])),
            ("scalar", upload(&[1.0], &[], dtype, device)),
            ("empty", Tensor::zeros([0, 3], dtype, device)),
        ];
        io::save(&path, tensors.clone())?;
        let loaded = io::load(&path, device)?;
        assert_eq!(loaded.len(), tensors.len());
        for (name, tensor) in &tensors {
            assert_eq!((loaded[*name].shape()?, loaded[*name].dtype()?), (tensor.shape()?, dtype));
            assert_values(&loaded[*name], &read(tensor));
        }
        Ok(())
    });
}

/// Asserts that the file is refused, by name, wherever it is cut off.
pub fn assert_truncation_is_found(file_name: &str) {
    let (folder, device) = (tempdir().unwrap(), device());
    let path = folder.path().join(file_name);
    io::save(&path, [("x", noise(&[5], 0, &device))]).unwrap();
    let whole = fs::read(&path).unwrap();
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        assert_error(io::load(&path, &device), Io, &[file_name, "truncated"]);
    }
}

/// Loads a file that has these bytes.
pub fn load_bytes(file_name: &str, bytes: &[u8]) -> Result<io::Tensors> {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(file_name), bytes).unwrap();
    io::load(folder.path().join(file_name), &device())
}

pub fn safetensors(header: &[u8], data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header, data].concat()
}

/// Loads a file with one tensor, whose data starts at an odd position.
fn load_raw(dtype: &str, shape: &[u64], claimed: u64, data: &[u8]) -> Result<Tensor> {
    let entry = format!(r#""dtype":"{dtype}","shape":{shape:?},"data_offsets":[0,{claimed}]"#);
    let header = format!("{:<151}", format!(r#"{{"w":{{{entry}}}}}"#));
    Ok(load_bytes("raw.safetensors", &safetensors(header.as_bytes(), data))?["w"].clone())
}

fn files_in(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn every_type_shape_and_view_comes_back() {
    assert_round_trips("tensors.SafeTensors", EVERY_TYPE);
}

#[test]
fn metadata_comes_back_even_without_tensors() -> Result<()> {
    let (folder, device) = (tempdir().unwrap(), device());
    let path = folder.path().join("notes.safetensors");
    for metadata in [io::Metadata::new(), [("step".into(), "1 \"2\"".into())].into()] {
        io::save_with_metadata(&path, io::Tensors::new(), &metadata)?;
        let (tensors, loaded) = io::load_with_metadata(&path, &device)?;
        assert_eq!((tensors.len(), loaded), (0, metadata));
    }
    Ok(())
}

#[test]
fn unaligned_data_loads_and_other_types_widen() -> Result<()> {
    let cases: [(&str, &[u8], DType, &[f64]); 10] = [
        ("F32", &[0, 0, 0x80, 0x3f], F32, &[1.0]),
        ("BOOL", &[0, 1, 7], Bool, &[0.0, 1.0, 1.0]),
        ("I16", &[0xfe, 0xff, 0, 1], I32, &[-2.0, 256.0]),
        ("U16", &[0xfe, 0xff], I32, &[65534.0]),
        ("U64", &[0, 0, 0, 0, 1, 0, 0, 0], I64, &[4294967296.0]),
        ("F8_E4M3", &[0x01, 0xb8, 0x7e, 0x7f], F32, &[1.0 / 512.0, -1.0, 448.0, NAN]),
        ("F8_E5M2", &[0x3c, 0x7b, 0xfc], F32, &[1.0, 57344.0, -INF]),
        ("F8_E4M3FNUZ", &[0x40, 0x7f, 0x80], F32, &[1.0, 240.0, NAN]),
        ("F8_E5M2FNUZ", &[0x40, 0xff, 0x80], F32, &[1.0, -57344.0, NAN]),
        ("F8_E8M0", &[126, 130, 255], F32, &[0.5, 8.0, NAN]),
    ];
    for (stored, data, dtype, values) in cases.into_iter().filter(|case| runs(&device(), case.2)) {
        let tensor = load_raw(stored, &[values.len() as u64], data.len() as u64, data)?;
        assert_eq!(tensor.dtype()?, dtype);
        assert_values(&tensor, values);
    }
    Ok(())
}

#[test]
fn data_that_is_aligned_to_two_bytes_loads() -> Result<()> {
    let header = format!("{:<62}", r#"{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#);
    let data = [1f32, 2.0].map(f32::to_le_bytes);
    let bytes = safetensors(header.as_bytes(), data.as_flattened());
    assert_values(&load_bytes("even.safetensors", &bytes)?["w"], &[1.0, 2.0]);
    Ok(())
}

#[test]
fn a_broadcast_is_stored_element_by_element() -> Result<()> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("view.safetensors");
    io::save(&path, [("x", vector(&[1.0, 2.0], &device()).broadcast_to([2, 2]))])?;
    let data = [1f32, 2.0, 1.0, 2.0].map(f32::to_le_bytes);
    assert!(fs::read(&path).unwrap().ends_with(data.as_flattened()));
    Ok(())
}

#[test]
fn what_no_tensor_can_hold_is_refused_by_name() {
    let dtype = ErrorKind::DType;
    assert_error(load_raw("U64", &[1], 8, &[0xff; 8]), dtype, &["\"w\"", "18446744073709551615"]);
    assert_error(load_raw("C64", &[1], 8, &[0; 8]), dtype, &["raw.safetensors", "\"w\"", "C64"]);
    assert_error(load_raw("U8", &[1; 17], 1, &[0]), Shape, &["\"w\"", "axes"]);
    assert_error(load_raw("U8", &[0, 1 << 60], 0, &[]), Shape, &["\"w\"", "too large"]);
}

#[test]
fn damaged_files_are_refused_with_their_name_and_the_cause() {
    assert_truncation_is_found("cut.safetensors");
    assert_error(load_raw("F32", &[1 << 40], 4 << 40, &[0; 4]), Io, &["raw.", "truncated"]);
    assert_error(load_raw("F32", &[2], 4, &[0; 4]), Io, &["raw.", "shape"]);
    assert_error(load_raw("F32", &[1], 4, &[0; 5]), Io, &["raw.", "too long"]);
    assert_error(load_bytes("text.safetensors", b"not tensors"), Io, &["text.", "header"]);
    let absent = tempdir().unwrap().path().join("absent.safetensors");
    assert_error(io::load(absent, &device()), Io, &["absent.safetensors"]);
}

#[test]
fn a_failed_save_leaves_the_old_file_and_no_other() -> Result<()> {
    let (folder, device) = (tempdir().unwrap(), device());
    let (path, x) = (folder.path().join("w.safetensors"), vector(&[1.0, 2.0], &device));
    io::save(&path, [("x", &x)])?;
    assert_error(io::save(&path, [("x", &x), ("x", &x)]), Argument, &["w.safetensors", "\"x\""]);
    assert_error(io::save(&path, [("__metadata__", &x)]), Argument, &["__metadata__"]);
    assert_error(io::save(&path, [("bad", x.reshape([3]))]), Shape, &["\"bad\"", "reshape"]);
    assert_error(io::save(path.with_extension("pt"), [("x", &x)]), Argument, &["extension"]);
    assert_values(&io::load_one(&path, &device)?, &[1.0, 2.0]);

    // This one fails last of all, when the finished file cannot take the folder's place.
    let occupied = folder.path().join("folder.safetensors");
    fs::create_dir(&occupied).unwrap();
    assert_error(io::save(&occupied, [("x", &x)]), Io, &["folder.safetensors"]);
    assert_eq!(files_in(folder.path()), 2);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_keeps_links_and_permissions_and_never_writes_into_the_old_file() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, device) = (tempdir().unwrap(), device());
    let [path, link, old, plain] =
        ["w", "link", "old", "plain"].map(|name| folder.path().join(format!("{name}.safetensors")));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    io::save(&path, [("x", vector(&[1.0], &device))])?;
    assert_eq!(mode(&path), mode(&plain));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(&path, &old).unwrap();
    symlink(&path, &link).unwrap();
    io::save(&link, [("x", vector(&[2.0], &device))])?;
    assert!(link.is_symlink());
    assert_eq!(mode(&path), 0o640);
    assert_values(&io::load_one(&path, &device)?, &[2.0]);
    assert_values(&io::load_one(&old, &device)?, &[1.0]);
    Ok(())
}

#[test]
fn a_header_whose_length_looks_like_gzips_signature_loads() -> Result<()> {
    let header = format!("{:<35615}", r#"{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#);
    let bytes = safetensors(header.as_bytes(), &[7]);
    assert_eq!(bytes[..2], [0x1f, 0x8b]);
    assert_values(&load_bytes("long.safetensors", &bytes)?["w"], &[7.0]);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_pipe_must_hold_exactly_what_its_header_says() -> Result<()> {
    use std::{io::Write, os::fd::AsRawFd};
    let through_a_pipe = |data: &[u8]| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let header = br#"{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
        writer.write_all(&safetensors(header, data)).unwrap();
        drop(writer);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe.safetensors");
        std::os::unix::fs::symlink(format!("/proc/self/fd/{}", reader.as_raw_fd()), &path).unwrap();
        fusegrad::io::load(&path, &device())
    };
    assert_values(&through_a_pipe(&[7])?["w"], &[7.0]);
    assert_error(through_a_pipe(&[]), Io, &["truncated"]);
    assert_error(through_a_pipe(&[7, 7]), Io, &["too long"]);
    Ok(())
}
