//! A Hugging Face model's files, on disk or on the hub.

use std::path::{Path, PathBuf};

use neurula_tensor::{Context, Error, Result};

pub enum Folder {
    Local(PathBuf),
    #[cfg(feature = "hub")]
    Hub(super::hub::Repository),
}

impl Folder {
    /// A folder that exists, or else a hub id such as `owner/name`.
    pub fn open(source: &Path) -> Result<Self> {
        if source.is_dir() {
            return Ok(Self::Local(source.to_owned()));
        }
        match hub_id(source) {
            #[cfg(feature = "hub")]
            Some(id) => super::hub::Repository::open(id).map(Self::Hub),
            #[cfg(not(feature = "hub"))]
            Some(_) => Err(Error::Missing(
                "no such file or folder, and neurula was built without its `hub` feature".into(),
            )),
            None => Err(Error::Missing("no such file or folder".into())),
        }
        .in_file(source)
    }

    /// The path of a file, if the model has one of that name. This downloads it if need be.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let inside = Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        neurula_tensor::ensure!(inside, Format, "`{name}` points outside the model's folder");
        match self {
            Self::Local(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            #[cfg(feature = "hub")]
            Self::Hub(repository) => repository.fetch(name).in_file(name),
        }
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| Error::Missing(format!("{name} is missing")))
    }
}

/// Anything that looks more like a mistyped path is not sent to the hub.
fn hub_id(source: &Path) -> Option<&str> {
    let id = source.to_str()?;
    let (owner, name) = id.split_once('/')?;
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file =
        [".safetensors", ".gguf", ".json"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    (is_word(owner) && is_word(name) && !is_file && !Path::new(owner).exists()).then_some(id)
}
