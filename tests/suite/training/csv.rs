//! CSV files as people save them.

use super::gzip;
use crate::harness::*;
use fusegrad::ErrorKind::{Argument, Index, Io};
use fusegrad::data::{Csv, Table};

fn parse(text: impl AsRef<[u8]>) -> Result<Table> {
    Csv::new().parse("t.csv", text)
}

fn all(text: &str) -> Result<Tensor> {
    parse(text)?.to_tensor(&device())
}

#[test]
fn every_way_to_save_a_table_gives_the_same() -> Result<()> {
    let clean = "x,y,label\n1.5,-2,0\n3e2,0.25,1\n";
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let texts = [
        clean,
        "\u{feff}X,Y,LABEL\r\n1.5,-2,0\r\n3e2,0.25,1",
        "x,y,label\r1.5,-2,0\r3e2,0.25,1\r",
        "sep=;\nx;y;label\n1,5;−2;0\n300;0,25;1,0\n",
        "x\ty\tlabel\n1.5\t-2\t0\n300\t.25\t1\n",
        "  x     y label\n1.5    -2     0\n300  0.25     1\n",
        "# x, y, label\n1.5, -2, 0\n+300, 0.25, 1\n",
        "Results, 2020\n\n\"x\",\"y\",\"label\",\n,,,\n\"1.5\",-2,0,\n\n300,0.25,1,\n,,,\n",
    ];
    let (folder, device) = (tempfile::tempdir().unwrap(), device());
    let path = folder.path().join("t.csv");
    for bytes in texts.map(Vec::from).into_iter().chain([utf16.collect(), gzip(clean.as_bytes())]) {
        println!("{}", bytes.escape_ascii());
        std::fs::write(&path, bytes).unwrap();
        let table = Csv::new().read(&path)?;
        let data = table.classification("label", 2, &device)?;
        assert_values(&data.tensors()[0], &[1.5, -2.0, 300.0, 0.25]);
        assert_values(&data.tensors()[1], &[0.0, 1.0]);
        assert_values(&table.floats(["y", "x"], &device)?, &[-2.0, 1.5, 0.25, 300.0]);
    }
    Ok(())
}

#[test]
fn columns_of_text_can_be_left_out() -> Result<()> {
    let (table, device) = (parse("\"Doe, J\",1,2\nRoe,3,\n")?, device());
    assert_eq!((table.rows(), table.names()), (2, None));
    assert_values(&table.floats(1..2, &device)?, &[1.0, 3.0]);
    Ok(())
}

#[test]
fn a_last_column_is_dropped_only_if_it_has_no_name_and_no_value() -> Result<()> {
    let ended = "1,2,\n".repeat(200);
    assert_eq!(all(&ended)?.shape()?, [200, 2]);
    assert_error(all(&format!("{ended}1,2,3\n")), Io, &["line 201 ends at column 3"]);
    assert_error(all("1,2,\n1,2,\n1,2,3\n"), Io, &["line 1, column 3", "empty"]);
    assert_error(all("a,b,c\n1,2,\n"), Io, &["line 2, column 3", "empty"]);
    Ok(())
}

#[test]
fn a_bad_cell_or_label_is_named_with_its_line_and_column() -> Result<()> {
    for (text, parts) in [
        ("a,b\r\n\r\n1,2\r\n3,x\r\n", &["t.csv", "line 4, column 2 (\"b\")", "\"x\" is not"][..]),
        ("1,2\r\r,4\r", &["line 3, column 1", "empty"]),
        ("1,2\n3,nan\n", &["line 2, column 2", "finite"]),
        ("1,2\n3,1e39\n", &["line 2, column 2", "finite"]),
        ("a,b\n1,2\n3\n4,5\n", &["line 3 ends at column 1"]),
        ("a,b\n1,2\n3,4,5\n", &["line 3 ends at column 3"]),
        ("a,b\nNA,NA\n1,2\n", &["line 2, column 1"]),
        ("nan,nan\n1,2\n", &["line 1, column 1"]),
        ("a,b\n", &["no rows"]),
        ("", &["no rows"]),
        ("1\0,\0", &["not text"]),
    ] {
        assert_error(all(text), Io, parts);
    }
    let (table, device) = (parse("a,A,b,b\n0,0,0,0\n3,0.5,0,0\n")?, device());
    assert_error(table.labels("a", 3, &device), Index, &["t.csv", "line 3, column 1", "0..3"]);
    assert_error(table.labels("A", 3, &device), Index, &["line 3, column 2", "whole"]);
    assert_error(table.floats(["b"], &device), Argument, &["columns 3 and 4"]);
    assert_error(table.floats(["c"], &device), Argument, &["no column \"c\"", "\"A\""]);
    assert_error(table.floats([4], &device), Argument, &["4 columns"]);
    Ok(())
}

#[test]
fn an_ambiguity_is_an_error_that_names_its_option() -> Result<()> {
    let csv = Csv::new();
    for (text, hint, settled, values) in [
        ("1,234;5\n", "decimal_comma", csv.decimal_comma(true), &[1.234f32, 5.0][..]),
        ("label,2020\n1,2\n", "header(true)", csv.header(true), &[1.0, 2.0]),
        ("0,1,2\n4,5,6\n", "`header`", csv.header(true), &[4.0, 5.0, 6.0]),
        ("Title\n\n1,2\n3,4\n", "skip_lines(2)", csv.skip_lines(2), &[1.0, 2.0, 3.0, 4.0]),
        ("x\n1,5\n", "line 1", csv.separator(b';'), &[1.5]),
    ] {
        assert_error(all(text), Io, &[hint]);
        assert_eq!(settled.parse("t.csv", text)?.to_tensor(&device())?.to_vec::<f32>()?, values);
    }
    assert_error(all("a;b\n1,5;1.234\n"), Io, &["line 2, column 2", "thousands"]);
    assert_error(all(",a\n0,5\n1,6\n"), Io, &["column 1 has no name"]);
    Ok(())
}
