//! One safetensors file.

use std::{collections::HashMap, path::Path};

use neurula_tensor::{Context, DType, Error, Place, Result, Tensor, ensure};
use safetensors::{Dtype, SafeTensorError, SafeTensors, tensor::TensorView};

const DTYPES: [(DType, Dtype); 10] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F64, Dtype::F64),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I16, Dtype::I16),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
];

pub struct TensorFile {
    pub tensors: Vec<(String, Tensor)>,
    pub metadata: HashMap<String, String>,
}

impl TensorFile {
    /// Maps the file. No weight is read until it is used.
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path).in_file(path)
    }

    fn read(path: &Path) -> Result<Self> {
        let storage = super::map(path)?;
        let map = (*storage).as_ref();
        ensure!(
            !map.starts_with(b"GGUF"),
            Unsupported,
            "it is a GGUF file, and only safetensors is supported"
        );
        let (header, metadata) =
            SafeTensors::read_metadata(map).map_err(|error| Error::Format(explain(map, &error)))?;
        let tensor = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
            let unsupported = || Error::Unsupported(format!("dtype {} is not supported", info.dtype));
            let range = 8 + header + info.data_offsets.0..8 + header + info.data_offsets.1;
            let dtype = DTYPES.iter().find(|pair| pair.1 == info.dtype).ok_or_else(unsupported);
            let tensor =
                dtype.and_then(|&(dtype, _)| Tensor::view(&info.shape, dtype, storage.clone(), range));
            let tensor = tensor.at(|| Place::Tensor(name.clone()))?;
            Ok((name, tensor))
        };
        let tensors = metadata.tensors().into_iter().map(tensor).collect::<Result<_>>()?;
        Ok(Self { tensors, metadata: metadata.metadata().clone().unwrap_or_default() })
    }
}

/// What a failed download or checkout has left in place of a file, if it is that.
pub fn impostor(bytes: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).to_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    let cause = if bytes.is_empty() {
        "the file is empty"
    } else if start.starts_with("version https://git-lfs") {
        "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
    } else if start.starts_with("<!doctype") || start.starts_with("<html") {
        "it is an HTML web page, not the file itself; download it from its raw link"
    } else {
        return None;
    };
    Some(cause.to_owned())
}

fn explain(bytes: &[u8], error: &SafeTensorError) -> String {
    impostor(bytes).unwrap_or_else(|| match error {
        _ if bytes.get(8).is_some_and(|&first| first != b'{') => "it is not a safetensors file".to_owned(),
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            format!("it is truncated: it ends after {} bytes, inside its header", bytes.len())
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            format!(
                "it is truncated or has bytes added: its length, {}, is not what its header says",
                bytes.len()
            )
        }
        _ => format!("its safetensors header is damaged: {error}"),
    })
}

/// Writes named tensors as a plain safetensors file, atomically.
pub fn save_tensors(tensors: &[(String, Tensor)], path: impl AsRef<Path>) -> Result<()> {
    write(tensors, None, path.as_ref())
}

/// The metadata is a single entry, because the order of several would differ from run to run.
pub fn write(tensors: &[(String, Tensor)], metadata: Option<(String, String)>, path: &Path) -> Result<()> {
    let views = tensors.iter().map(|(name, tensor)| {
        let &(_, dtype) =
            DTYPES.iter().find(|pair| pair.0 == tensor.dtype()).expect("safetensors has every dtype");
        Ok((name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes())?))
    });
    let bytes = views
        .collect::<Result<Vec<_>, SafeTensorError>>()
        .and_then(|views| safetensors::serialize(views, metadata.map(|entry| HashMap::from([entry]))))
        .map_err(|error| Error::Invalid(format!("the tensors cannot be stored: {error}")));
    let bytes = bytes.in_file(path)?;
    super::write_atomically(path, |file| file.write_all(&bytes))
}
