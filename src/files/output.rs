//! Writing a file without losing the one that it replaces.
//!
//! The new contents go to a temporary file in the same folder, which is synced and then renamed, so a crash leaves the
//! old file or the new one. `require_replaceable` guards against a mistyped path: it refuses a file that is not an
//! earlier output of the same kind.

use std::{
    fs,
    fs::{File, Metadata},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use neurula_tensor::{Context, Error, Result, ensure};
use tempfile::NamedTempFile;

/// What the name of a file that is being written starts with.
pub const TEMPORARY: &str = ".neurula-";
/// Linux follows as many.
const MAX_LINKS: usize = 40;

/// Fails if `path` holds anything but an earlier file of one `kind`, such as "a trace", or if it is read-only.
pub fn require_replaceable(path: &Path, kind: &str, is_of_kind: impl FnOnce(&[u8]) -> bool) -> Result<()> {
    let check = || {
        let Some(existing) = path.metadata().ok().filter(Metadata::is_file) else { return Ok(()) };
        ensure!(
            existing.len() == 0 || is_of_kind((*neurula_tensor::platform::mapped::open(path)?).as_slice()),
            Invalid,
            "the output would replace a file that is not {kind}; choose another name, or delete the file first"
        );
        require_writable(path, &existing)
    };
    check().in_file(path)
}

/// Writes a file under another name and then renames it, so that `path` never holds half of it.
///
/// A link is followed, and a file that is replaced hands on its permissions and its owner. A pipe or a device cannot be
/// replaced, and is written as it is.
pub fn write_atomically<E: Into<Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<()> {
    let attempt = || {
        neurula_tensor::platform::require_files()?;
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return write(&mut File::options().write(true).open(path)?).map_err(Into::into);
        }
        let path = followed(path)?;
        existing.iter().try_for_each(|existing| require_writable(&path, existing))?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), Missing, "the folder {} does not exist", folder.display());
        let (mut file, _listed) = Unfinished::list(|| successor(folder, existing.as_ref()))?;
        write(file.as_file_mut()).map_err(Into::into)?;
        file.as_file().sync_all()?;
        file.persist(&path).map_err(|error| explain(error.error))?;
        // The new name lasts through a power cut once its folder is on the disk. Windows and some network file systems
        // cannot sync a folder.
        File::open(folder).and_then(|folder| folder.sync_all()).ok();
        Ok(())
    };
    attempt().in_file(path)
}

/// Windows denies the replacement of a file that is open or mapped.
fn explain(error: io::Error) -> io::Error {
    /// Access is denied, the file is shared, it is locked, or it is mapped.
    const IN_USE: [i32; 4] = [5, 32, 33, 1224];
    if !cfg!(windows) || !error.raw_os_error().is_some_and(|code| IN_USE.contains(&code)) {
        return error;
    }
    let cause =
        "it cannot be replaced while a program has it open or a model that was loaded from it is in use";
    io::Error::new(io::ErrorKind::ResourceBusy, format!("{cause}; close it, or choose another name: {error}"))
}

/// A temporary file that is on the list of those being written, until this is dropped.
struct Unfinished(PathBuf);

impl Unfinished {
    fn all() -> MutexGuard<'static, Vec<PathBuf>> {
        static ALL: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        ALL.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn list(create: impl FnOnce() -> io::Result<NamedTempFile>) -> io::Result<(NamedTempFile, Self)> {
        let (mut all, file) = (Self::all(), create()?);
        let listed = Self(file.path().to_owned());
        all.push(listed.0.clone());
        Ok((file, listed))
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        Self::all().retain(|path| *path != self.0);
    }
}

/// For a process that is about to end: removes the files that are being written. No more are begun while the result lives.
#[cfg(feature = "cli")]
pub fn remove_unfinished() -> impl Sized {
    let all = Unfinished::all();
    all.iter().for_each(|path| _ = fs::remove_file(path));
    all
}

/// Where a link leads, also if nothing is there yet.
fn followed(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path = path.with_file_name("").join(target);
    }
    Err(Error::Invalid("it is a link that leads in a circle".into()))
}

/// Renaming asks only for the right to write the folder.
fn require_writable(path: &Path, existing: &Metadata) -> Result<()> {
    let opened = File::options().write(true).open(path);
    let is_denied = opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    ensure!(
        !existing.permissions().readonly() && !is_denied,
        Invalid,
        "it is read-only; choose another name, or make it writable"
    );
    Ok(())
}

/// An empty file that no one can read who could not read the `existing` one.
#[cfg(unix)]
fn successor(folder: &Path, existing: Option<&Metadata>) -> io::Result<NamedTempFile> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let permissions = PermissionsExt::from_mode(if existing.is_some() { 0o600 } else { 0o666 });
    let file = tempfile::Builder::new().prefix(TEMPORARY).permissions(permissions).tempfile_in(folder)?;
    if let Some(existing) = existing {
        // Only root can give a file away, and others only to a group of their own.
        let has_group = fchown(&file, None, Some(existing.gid())).is_ok();
        fchown(&file, Some(existing.uid()), None).ok();
        let mode = existing.mode() & if has_group { 0o777 } else { 0o707 };
        // Some file systems have no permissions.
        file.as_file().set_permissions(PermissionsExt::from_mode(mode)).ok();
    }
    Ok(file)
}

#[cfg(not(unix))]
fn successor(folder: &Path, _: Option<&Metadata>) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(folder)
}
