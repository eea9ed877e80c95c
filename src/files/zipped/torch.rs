//! What `torch.save` writes: a pickle of dicts and tensors, each of which is a view of a storage outside the pickle.
//!
//! A training checkpoint holds more than its model. If a usual key has the model, only that is taken. Otherwise every tensor is,
//! under the dotted path of its keys, apart from those of optimisers and random generators.

use foldhash::HashMap;
use neurula_tensor::{Context, DType, Error, Place, Result, SharedBytes, Tensor, ensure};

use super::{
    Archive, Bytes, TensorFile,
    pickle::{Id, Object, Pickle, damaged},
    strides,
};
use crate::files::{Entry, tensor_file::STEP};

/// Each dtype's class of storage, and its own name.
const DTYPES: [(&str, &str, DType); 19] = [
    ("FloatStorage", "float32", DType::F32),
    ("HalfStorage", "float16", DType::F16),
    ("BFloat16Storage", "bfloat16", DType::BF16),
    ("DoubleStorage", "float64", DType::F64),
    ("LongStorage", "int64", DType::I64),
    ("IntStorage", "int32", DType::I32),
    ("ShortStorage", "int16", DType::I16),
    ("CharStorage", "int8", DType::I8),
    ("ByteStorage", "uint8", DType::U8),
    ("BoolStorage", "bool", DType::Bool),
    ("ComplexFloatStorage", "complex64", DType::C64),
    ("UntypedStorage", "uint16", DType::U16),
    ("UntypedStorage", "uint32", DType::U32),
    ("UntypedStorage", "uint64", DType::U64),
    ("UntypedStorage", "float8_e4m3fn", DType::F8E4M3),
    ("UntypedStorage", "float8_e5m2", DType::F8E5M2),
    ("UntypedStorage", "float8_e4m3fnuz", DType::F8E4M3FNUZ),
    ("UntypedStorage", "float8_e5m2fnuz", DType::F8E5M2FNUZ),
    ("UntypedStorage", "float8_e8m0fnu", DType::F8E8M0),
];
/// What makes tensors and dicts, and the plain values that a checkpoint often has beside those.
const KNOWN: &[&str] = &[
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch.storage.UntypedStorage",
    "torch.Size",
    "torch.device",
    "torch.torch_version.TorchVersion",
    "collections.OrderedDict",
    "collections.defaultdict",
    "collections.Counter",
    "collections.deque",
    "argparse.Namespace",
    "types.SimpleNamespace",
    "_codecs.encode",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "pathlib._local.PosixPath",
    "pathlib._local.WindowsPath",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct",
];
const BUILT_IN: &[&str] = &[
    "range",
    "xrange",
    "slice",
    "set",
    "frozenset",
    "list",
    "dict",
    "int",
    "long",
    "float",
    "complex",
    "bytes",
    "bytearray",
];
/// The keys under which a checkpoint has its model, and the steps that it was trained for. The first that it has counts.
const MODELS: [&str; 7] =
    ["state_dict", "model_state_dict", "model_state", "model", "module", "net", "network"];
const STEPS: [&str; 6] = ["global_step", "step", "iteration", "iter_num", "iter", "epoch"];
/// The names that a note lists.
const MAX_LISTED: usize = 8;
const MAX_DEPTH: usize = 16;
const MAX_NAME: usize = 1024;
/// The values that may be looked at, and the bytes of all the names. A pickle can hold one value many times.
const MAX_VISITS: usize = 1 << 22;
const MAX_NAMES: usize = 1 << 26;
/// Views can repeat their storage, and so the tensors may have this many times the storages' bytes, and some more.
const MAX_REPEATS: usize = 64;
const SPARE_BYTES: usize = 1 << 28;

fn known(global: &str) -> Result<()> {
    let is_dtype = global
        .strip_prefix("torch.")
        .is_some_and(|name| DTYPES.iter().any(|own| own.0 == name || own.1 == name));
    let built_in = global.strip_prefix("builtins.").or(global.strip_prefix("__builtin__."));
    ensure!(
        is_dtype || KNOWN.contains(&global) || built_in.is_some_and(|name| BUILT_IN.contains(&name)),
        Unsupported,
        "it holds a `{global}`, and neurula runs no code from a file; save only tensors, as `torch.save(model.state_dict(), path)` does"
    );
    Ok(())
}

/// The checkpoint whose entries are in this `folder` of an archive.
pub fn read(archive: &mut Archive<'_>, folder: &str) -> Result<TensorFile> {
    let order = format!("{folder}byteorder");
    let is_little = !archive.has(&order) || archive.entry(&order)?.as_slice() == b"little";
    ensure!(is_little, Unsupported, "it was saved on a big-endian machine");
    let bytes = archive.entry(&format!("{folder}data.pkl"))?;
    let pickle = Pickle::read(bytes.as_slice(), known)?;
    let storage = |key| Ok((key, archive.entry(&format!("{folder}data/{key}"))?));
    let storages = storage_types(&pickle)?.into_keys().map(storage).collect::<Result<_>>()?;
    model(&pickle, &storages)
}

/// The format before PyTorch 1.6: three pickles of preamble, the checkpoint, the keys of its storages, and then those.
pub fn read_unzipped(storage: &SharedBytes) -> Result<TensorFile> {
    const MAGIC: [u8; 10] = *b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    let whole = Bytes::from(storage.clone());
    let mut rest = whole.as_slice();
    let has_magic = rest.windows(MAGIC.len()).take(16).any(|bytes| bytes == MAGIC);
    ensure!(
        has_magic,
        Unsupported,
        "it is a pickle that `torch.save` did not write; save a `state_dict` with that"
    );
    let mut next = || Pickle::read(rest, known).inspect(|pickle| rest = pickle.rest);
    (0..3).try_for_each(|_| next().map(drop))?;
    let (pickle, keys) = (next()?, next()?);
    let (dtypes, mut storages, mut start) =
        (storage_types(&pickle)?, HashMap::default(), whole.range.end - keys.rest.len());
    for &key in keys.sequence(keys.root)? {
        let (key, count) =
            (keys.text(key)?, bytemuck::pod_read_unaligned::<u64>(whole.part(start, 8)?.as_slice()));
        let size = dtypes.get(key).ok_or_else(damaged)?.bytes(1);
        let bytes =
            whole.part(start + 8, usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(size))?;
        start = bytes.range.end;
        storages.insert(key, bytes);
    }
    model(&pickle, &storages)
}

/// The key and the dtype of a persistent object.
fn storage<'a>(pickle: &Pickle<'a>, id: Id) -> Result<(&'a str, DType)> {
    let Object::Persistent(fields) = pickle.objects[id] else { return Err(damaged()) };
    let &[_, class, key, _, _, ref view @ ..] = pickle.sequence(fields)? else { return Err(damaged()) };
    let is_whole = view.first().is_none_or(|&view| matches!(pickle.objects[view], Object::None));
    ensure!(
        is_whole,
        Unsupported,
        "it has views of storages, as before PyTorch 0.4; load it and save it again"
    );
    let dtype = match pickle.objects[class] {
        Object::Global(_, "UntypedStorage") => Some(DType::U8),
        Object::Global(_, class) => DTYPES.iter().find(|own| own.0 == class).map(|own| own.2),
        _ => None,
    };
    let key = Some(pickle.text(key)?).filter(|key| key.len() <= MAX_NAME);
    key.zip(dtype).ok_or_else(damaged)
}

fn storage_types<'a>(pickle: &Pickle<'a>) -> Result<HashMap<&'a str, DType>> {
    let ids = (0..pickle.objects.len()).filter(|&id| matches!(pickle.objects[id], Object::Persistent(_)));
    ids.map(|id| storage(pickle, id)).collect()
}

fn model<'a>(pickle: &Pickle<'a>, storages: &HashMap<&'a str, Bytes>) -> Result<TensorFile> {
    let mut walk =
        Walk { pickle, storages, visits: 0, name_bytes: 0, tensors: Vec::new(), left_out: Vec::new() };
    let chosen = MODELS.into_iter().find_map(|key| {
        pickle
            .get(pickle.root, key)
            .filter(|&model| !pickle.entries(model).is_empty())
            .map(|model| (key, model))
    });
    let mut file = TensorFile::default();
    if let Some((key, model)) = chosen {
        walk.visit(model, "", 0)?;
        let may_hold_tensors = |id: Id| match pickle.objects[id] {
            Object::Call(function, _) => matches!(
                pickle.objects[function],
                Object::Global("torch._utils", _) | Object::Global(_, "_reconstruct")
            ),
            _ => !pickle.entries(id).is_empty(),
        };
        let items =
            |id: Id| pickle.sequence(id).unwrap_or_default().iter().copied().take(MAX_LISTED).chain([id]);
        let others = pickle
            .entries(pickle.root)
            .iter()
            .filter(|entry| entry[1] != model && items(entry[1]).any(may_hold_tensors));
        walk.left_out.extend(
            others
                .filter_map(|entry| pickle.text(entry[0]).ok())
                .filter(|own| own.len() <= MAX_NAME)
                .map(String::from)
                .take(MAX_LISTED + 1),
        );
        if walk.tensors.is_empty() {
            // That key has the model's settings.
            walk.left_out.clear();
        } else if !walk.left_out.is_empty() {
            file.notes.push(format!("the model is in `{key}`"));
        }
    }
    if walk.tensors.is_empty() {
        walk.visit(pickle.root, "", 0)?;
    }
    ensure!(!walk.tensors.is_empty(), Format, "it holds no tensor; save a `state_dict`");
    let stored = storages.values().map(|bytes| bytes.range.len()).fold(0, usize::saturating_add);
    let shown = walk.tensors.iter().map(|(_, tensor)| tensor.byte_len()).fold(0, usize::saturating_add);
    let is_modest = shown.saturating_sub(SPARE_BYTES) / MAX_REPEATS <= stored;
    ensure!(
        is_modest,
        Unsupported,
        "its tensors are views that repeat their storages over {MAX_REPEATS} times"
    );
    if !walk.left_out.is_empty() {
        let mut names = Vec::from_iter(walk.left_out.iter().take(MAX_LISTED).map(|name| format!("`{name}`")));
        names.extend((walk.left_out.len() > MAX_LISTED).then(|| "more".into()));
        let lead = file.notes.pop().map(|lead| lead + "; ").unwrap_or_default();
        file.notes.push(format!("{lead}left out: {}", names.join(", ")));
    }
    if let Some(step) = STEPS.into_iter().find_map(|key| pickle.count(pickle.get(pickle.root, key)?).ok()) {
        file.metadata.set(STEP, Entry::Text(step.to_string()));
    }
    file.extend(walk.tensors).map(|()| file)
}

struct Walk<'a, 'b> {
    pickle: &'b Pickle<'a>,
    storages: &'b HashMap<&'a str, Bytes>,
    visits: usize,
    name_bytes: usize,
    tensors: Vec<(String, Tensor)>,
    left_out: Vec<String>,
}

impl Walk<'_, '_> {
    fn visit(&mut self, id: Id, name: &str, depth: usize) -> Result<()> {
        let pickle = self.pickle;
        (self.visits, self.name_bytes) =
            (self.visits + 1 + pickle.entries(id).len(), self.name_bytes + name.len());
        ensure!(
            depth <= MAX_DEPTH
                && name.len() <= MAX_NAME
                && self.visits <= MAX_VISITS
                && self.name_bytes <= MAX_NAMES,
            Unsupported,
            "its values are nested over {MAX_DEPTH} deep, or are too many, or have names of over {MAX_NAME} bytes"
        );
        let within = |key: &dyn std::fmt::Display| {
            if name.is_empty() { key.to_string() } else { format!("{name}.{key}") }
        };
        if name.ends_with("rng_state") || pickle.get(id, "param_groups").is_some() {
            self.left_out.push(name.into());
            return Ok(());
        }
        match pickle.objects[id] {
            Object::Dict(_) => {
                pickle.entries(id).iter().try_for_each(|&[key, value]| match pickle.objects[key] {
                    Object::Text(key) => self.visit(value, &within(&key), depth + 1),
                    Object::Integer(key) => self.visit(value, &within(&key), depth + 1),
                    _ => self.visit(value, &within(&"?"), depth + 1),
                })
            }
            Object::Sequence(ref items) => items
                .iter()
                .enumerate()
                .try_for_each(|(index, &item)| self.visit(item, &within(&index), depth + 1)),
            Object::Call(function, arguments) => {
                let (name, arguments) =
                    (if name.is_empty() { "tensor" } else { name }, pickle.sequence(arguments)?);
                match pickle.objects[function] {
                    Object::Global("torch._utils", function)
                        if function.starts_with("_rebuild_parameter") =>
                    {
                        self.visit(*arguments.first().ok_or_else(damaged)?, name, depth + 1)?;
                    }
                    Object::Global("torch._utils", function) => {
                        let tensor = self
                            .tensor(function.ends_with("v3"), arguments)
                            .at(|| Place::Tensor(name.into()))?;
                        self.tensors.push((name.into(), tensor));
                    }
                    Object::Global(_, "_reconstruct") => self.left_out.push(name.into()),
                    _ => {}
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn tensor(&self, has_dtype: bool, arguments: &[Id]) -> Result<Tensor> {
        let (pickle, &[stored, offset, shape, strides, ref rest @ ..]) = (self.pickle, arguments) else {
            return Err(damaged());
        };
        let (key, mut dtype) = storage(pickle, stored)?;
        if has_dtype {
            let Some(&Object::Global(_, name)) = rest.get(2).map(|&id| &pickle.objects[id]) else {
                return Err(damaged());
            };
            dtype = DTYPES.iter().find(|own| own.1 == name).ok_or_else(damaged)?.2;
        }
        if rest.get(2 + usize::from(has_dtype)).is_some_and(|&flags| !pickle.entries(flags).is_empty()) {
            return Err(Error::Unsupported("it is a negated or conjugated view; save its `clone()`".into()));
        }
        let counts = |id| -> Result<Vec<_>> {
            pickle
                .sequence(id)?
                .iter()
                .take(strides::MAX_DIMENSIONS + 1)
                .map(|&id| pickle.count(id))
                .collect()
        };
        let bytes = self.storages.get(key).ok_or_else(damaged)?;
        strides::tensor(bytes, dtype, pickle.count(offset)?, &counts(shape)?, &counts(strides)?)
    }
}
