//! Replacing a file in one step.

use super::failure;
use crate::Result;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};
use tempfile::NamedTempFile;

/// Writes a hidden file beside `path` and renames it, so that a kill or a power cut leaves the old
/// contents or the new. An error removes the hidden file.
pub fn write(path: &Path, contents: &mut dyn FnMut(&mut dyn Write) -> Result<()>) -> Result<()> {
    let (file, path) = draft(path).map_err(failure)?;
    let mut writer = BufWriter::new(file.as_file());
    contents(&mut writer)?;
    writer.into_inner().map_err(failure)?.sync_all().map_err(failure)?;
    file.persist(path).map(drop).map_err(|error| failure(error.error))
}

/// The hidden file, and the path that it is to take.
fn draft(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    // A link stays, and the file that it leads to is replaced.
    let path = fs::canonicalize(path).or_else(|_| path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".fusegrad-").suffix(".tmp");
    // What any new file gets before the umask. A temporary one would be its owner's alone.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));

    let file = builder.tempfile_in(path.parent().unwrap_or(&path))?;
    if let Ok(old) = fs::metadata(&path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok((file, path))
}
