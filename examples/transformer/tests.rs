//! The example as its users run it.

use super::*;
use std::path::Path;

fn options(file: &Path, flags: &str) -> Options {
    let arguments = ["transformer", file.to_str().unwrap()].into_iter();
    Options::parse_from(arguments.chain(flags.split_whitespace()))
}

fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn it_learns_a_repeated_line_and_continues_it_past_its_context() -> Result<()> {
    let (line, options) =
        ("añb añc\n", options(Path::new("-"), "--context 12 --steps 60 --length 31"));
    let (text, device) = (line.repeat(20), &options.device);
    let alphabet = Alphabet::of(&text);
    let model = Transformer::new(alphabet.len(), device);
    train(&model, &text::examples(&alphabet.encode(&text)?, 12, device)?, &options)?;
    let tokens = sample(&model, alphabet.encode("\n")?, Sampling::greedy(), &options)?;
    assert_eq!(alphabet.decode(&tokens), format!("\n{}", line.repeat(4).trim_end()));
    Ok(())
}

#[test]
fn marks_and_line_ends_make_no_difference() -> Result<()> {
    let files: [(&[u8], &str); 3] = [
        (b"\xef\xbb\xbf\xc3\xa9\r\n", "utf-8"),
        (b"\xff\xfe\xe9\0\r\0\n\0", "utf-8"),
        (b"\xe9\n", "latin1"),
    ];
    for (bytes, label) in files {
        assert_eq!(text::read(file_of(bytes).path(), encoding(label)?)?, "é\n");
    }
    Ok(())
}

#[test]
fn what_cannot_work_is_refused_before_training() {
    for (bytes, flags, part) in [
        (&b""[..], "", "has 0 characters"),
        (b"tiny", "", "at least 130"),
        (b"caf\xe9 au lait", "", "--encoding"),
        (b"abcabc", "--context 2 --prompt z", "no 'z'"),
        (b"abcabc", "--context 2 --top-p 2", "top_p is 2"),
    ] {
        let error = format!("{:#}", run(&options(file_of(bytes).path(), flags)).unwrap_err());
        assert!(error.contains(part), "{part:?} is not in: {error}");
    }
}
