//! What a language model keeps of its files besides the weights: its config and its tokenizer.
//!
//! A network that was loaded from such files carries their [`Origin`] through every edit, a world and an experiment, and
//! saving it writes them too.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use neurula_systems::{Blueprint, BlueprintInternals};
use neurula_tensor::{Context, Result, Tensor, TensorInternals};

use super::{Architecture, CONFIG, Checkpoint};
use crate::{
    dna::Parameters,
    families::translation,
    files::{
        Outgoing, Vocabulary, provenance::Attachments, recipe::Recipe, saved::Saved, tensor_file,
        tensor_file::in_order, tokenizer::vocabulary,
    },
};

/// The files of a folder that go along with its weights.
const COMPANIONS: [&str; 8] = [
    CONFIG,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    vocabulary::FILE,
];

/// The text of a model's config and tokenizer, by the names of their files.
pub fn companions(model: &Checkpoint) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for name in COMPANIONS {
        files
            .extend(model.file(name)?.map(|asset| asset.text()).transpose()?.map(|text| (name.into(), text)));
    }
    if let Architecture::Gguf(_) = model.architecture {
        files.insert(CONFIG.into(), model.config()?.0.to_string());
        let vocabulary = Vocabulary::of_gguf(model.metadata()).in_file(model.source())?;
        files.extend(vocabulary.map(|vocabulary| (vocabulary::FILE.into(), vocabulary.to_json())));
    }
    Ok(files)
}

pub enum Origin {
    /// A family's GGUF, and the network as it was loaded from that.
    Gguf(Checkpoint, Box<Blueprint>),
    /// The companions of a folder or a file. They are read at once, because those may be gone when the network is
    /// saved; one that cannot be read matters only then.
    Files(Result<BTreeMap<String, String>>),
    /// A model of the hub, whose tokenizer is not fetched before it is needed.
    #[cfg(feature = "hub")]
    Hub(Checkpoint),
}

impl Origin {
    /// `network`, which was just built from `model`, with its origin if that has more than weights.
    pub fn attach(model: &Checkpoint, network: Blueprint) -> Blueprint {
        let origin = match &model.architecture {
            Architecture::Gguf(_) => Self::Gguf(model.clone(), Box::new(network.clone())),
            #[cfg(feature = "hub")]
            Architecture::Folder(crate::files::folder::Folder::Hub(_)) => Self::Hub(model.clone()),
            _ if model.folder().is_some() => Self::Files(companions(model)),
            _ => return network,
        };
        Attachments::edit(network, |attachments| attachments.origin = Some(Arc::new(origin)))
    }

    pub fn of(network: &Blueprint) -> Option<&Self> {
        network.origin::<Attachments>()?.origin.as_ref()?.downcast_ref()
    }

    pub fn companions(&self) -> Result<BTreeMap<String, String>> {
        match self {
            Self::Gguf(model, _) => companions(model),
            Self::Files(files) => files.clone(),
            #[cfg(feature = "hub")]
            Self::Hub(model) => companions(model),
        }
    }

    /// Writes `network` as the family's GGUF that it came from, with all its metadata. Returns false, and writes
    /// nothing, if it came from none or has other layers by now.
    pub fn save_as_gguf(&self, network: &Blueprint, path: &Path) -> Result<bool> {
        let Self::Gguf(model, loaded) = self else { return Ok(false) };
        if Saved::of(network)? != Saved::of(loaded)? {
            return Ok(false);
        }
        let versions = |network: &Blueprint| {
            Vec::from_iter(network.tensors().into_iter().map(|(_, tensor)| tensor.version()))
        };
        if versions(network) == versions(loaded) {
            let tensors = Vec::from_iter(model.stored().into_iter().map(Outgoing::unchanged));
            return tensor_file::write(model.metadata(), &tensors, path).map(|()| true);
        }
        let (file, _) = translation::to_gguf(&model.config()?.0, network)?;
        let (recipe, mut metadata) = (Recipe::new(None, false, &file), model.metadata().clone());
        let plan = |(name, tensor): (String, Tensor)| Outgoing {
            dtype: recipe.dtype(&name, &tensor).0,
            name,
            tensor,
        };
        let tensors = Vec::from_iter(in_order(&file.tensors).into_iter().map(plan));
        Recipe::relabel(&mut metadata, tensors.iter());
        tensor_file::write(&metadata, &tensors, path).map(|()| true)
    }
}
