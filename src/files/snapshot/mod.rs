//! A world's networks and agents in one file. docs/formats.md gives the bytes, and only this module knows
//! bincode. The user's own data is in an encoding that describes itself, which `data/` has.

mod data;

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use bevy_ecs::{entity::EntityHashMap, prelude::*};
use bincode::{config, error::EncodeError, serde::borrow_decode_from_slice};
use neurula_layers::{ExecConfig, Registry};
use neurula_systems::{
    snapshot,
    snapshot::{RecordReader, RecordWriter, VERSION},
};
use neurula_tensor::{Context, Error, Result, SharedBytes, require_version};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const MAGIC: &[u8; 12] = b"neurula-snap";

/// Every network and agent of a world: weights, genomes, state, ids, inputs, outputs and the clock that the
/// random streams follow. On the same backend and instruction set, a restored world continues bit for bit.
///
/// Your own components go along as one value that serde can store.
///
/// ```
/// use neurula::{Snapshot, bevy_ecs::prelude::*, prelude::*};
///
/// # fn main() -> neurula::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("world.snapshot");
/// let new_world = || {
///     let (mut world, mut schedule) = (World::new(), Schedule::default());
///     neurula::install(&mut world, &mut schedule, Hardware::default());
///     world
/// };
/// let mut world = new_world();
/// let network = Network::builder(2).layer(Gru::new(3)).build()?.spawn_in(&mut world);
/// let agent = world.spawn((Brain::random(network, 7), Input([0.5; 2]))).id();
/// Snapshot::save(&mut world, &path, &vec![(agent, "Ada")])?;
///
/// let mut world = new_world();
/// let restored = Snapshot::open(&path)?.restore::<Vec<(Entity, String)>>(&mut world)?;
/// for (old, name) in restored.data {
///     world.entity_mut(restored.entities[&old]).insert(Name::new(name));
/// }
/// # Ok(()) }
/// ```
pub struct Snapshot {
    bytes: SharedBytes,
    version: u32,
    path: Option<PathBuf>,
    registry: Registry,
    config: Option<ExecConfig>,
}

neurula_tensor::debug_fields!(Snapshot: path);

/// What [`Snapshot::restore`] made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Restored<T> {
    /// The new entity for each saved network, layer and agent. It is an `EntityMapper`. An agent that has
    /// just been despawned is there too, despawned again, and can still be a parent.
    pub entities: EntityHashMap<Entity>,
    /// Your value, in which entities are still the saved ones.
    pub data: T,
}

impl Snapshot {
    /// Writes a snapshot with your `data`, atomically. Call it between ticks.
    ///
    /// It changes nothing: an agent that waits to be born, or cannot be, is saved so. A halted network is an error.
    pub fn save(world: &mut World, path: impl AsRef<Path>, data: &impl Serialize) -> Result<()> {
        super::write_atomically(path.as_ref(), |file| Self::write(world, file, data))
    }

    /// As [`Snapshot::save`], to any writer.
    pub fn write(world: &mut World, writer: impl Write, data: &impl Serialize) -> Result<()> {
        let mut records =
            Encoder(BufWriter::with_capacity(1 << 18, Summed { writer, checksum: crc32fast::Hasher::new() }));
        records.0.write_all(MAGIC)?;
        records.0.write_all(&VERSION.to_le_bytes())?;
        let data = data::encode(data)
            .map_err(|error| Error::Invalid(format!("the data cannot be stored: {error}")))?;
        records.put(&data.len())?;
        records.0.write_all(&data)?;
        snapshot::save(world, &mut records)?;
        let Summed { mut writer, checksum } = records.0.into_inner().map_err(|error| error.into_error())?;
        writer.write_all(&checksum.finalize().to_le_bytes())?;
        Ok(writer.flush()?)
    }

    /// Opens a file, and checks its version and its checksum.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        neurula_tensor::platform::mapped::open(path)
            .and_then(|bytes| Self::checked(bytes, Some(path.to_owned())))
            .in_file(path)
    }

    /// As [`Snapshot::open`], for what [`Snapshot::write`] wrote.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::checked(std::sync::Arc::new(bytes), None)
    }

    /// As [`Snapshot::from_bytes`], for all that `reader` holds.
    pub fn from_reader(reader: impl std::io::Read) -> Result<Self> {
        Self::from_bytes(super::read_to_end(reader)?)
    }

    fn checked(bytes: SharedBytes, path: Option<PathBuf>) -> Result<Self> {
        let whole = (*bytes).as_slice();
        let rest =
            whole.strip_prefix(MAGIC).ok_or_else(|| Error::Format("it is not a neurula snapshot".into()))?;
        let damaged = || Error::Format("the snapshot is damaged or cut short: its checksum is wrong".into());
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        require_version("the snapshot", version.into(), VERSION)?;
        let checksum = crc32fast::hash(&whole[..whole.len() - 4]).to_le_bytes();
        if !rest.ends_with(&checksum) {
            return Err(damaged());
        }
        Ok(Self { bytes, version, path, registry: Registry::default(), config: None })
    }

    /// Sets the kinds of layer that can be restored, for networks with layers of your own.
    #[must_use]
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// Replaces every saved [`ExecConfig`], as for a machine without the GPU that a network was pinned to.
    #[must_use]
    pub fn config(self, config: ExecConfig) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Your value alone, without restoring anything. `T` may be a struct with only some of its fields, so a game can read
    /// its own version first. That is not so for a file of neurula 0.1.0, which needs the very type that it was saved with.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T> {
        let read = || {
            let (bytes, _) = self.parts()?;
            let data = if self.version == 1 {
                let mut reader = Decoder(bytes);
                reader.get().ok().filter(|_| reader.0.is_empty()).ok_or_else(String::new)
            } else {
                data::decode(bytes).map_err(|error| format!(": {error}"))
            };
            data.map_err(|cause| {
                Error::Format(format!("its data is not a `{}`{cause}", std::any::type_name::<T>()))
            })
        };
        self.path.iter().fold(read(), Context::in_file)
    }

    /// Spawns the networks and agents in a world that has neurula. `T` is the type of the saved data. On failure the world
    /// is as it was.
    ///
    /// An agent comes back with its [`Brain`](crate::Brain), [`Lineage`](crate::Lineage), [`ThinkEvery`](crate::ThinkEvery),
    /// its input and output, and `Disabled` if it had that. Each network goes on with its own count of ticks.
    pub fn restore<T: DeserializeOwned>(&self, world: &mut World) -> Result<Restored<T>> {
        let data = self.data()?;
        let entities = self.parts().and_then(|(_, records)| {
            snapshot::restore(world, (&mut Decoder(records), self.version), &self.registry, self.config)
        });
        self.path.iter().fold(entities.map(|entities| Restored { entities, data }), Context::in_file)
    }

    /// The bytes of the user's data, and those of the records. Version 1 has the data last, and without its length.
    fn parts(&self) -> Result<(&[u8], &[u8])> {
        (*self.bytes).require_unchanged()?;
        let whole = (*self.bytes).as_slice();
        let body = &whole[MAGIC.len() + 4..whole.len() - 4];
        let mut reader = Decoder(body);
        if self.version == 1 {
            return snapshot::skip(&mut reader).map(|()| (reader.0, body));
        }
        let length = reader.get()?;
        reader
            .0
            .split_at_checked(length)
            .ok_or_else(|| Error::Format("the snapshot is damaged: its data is cut short".into()))
    }
}

/// Passes bytes on, and keeps their checksum.
struct Summed<W> {
    writer: W,
    checksum: crc32fast::Hasher,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.writer.write(bytes).inspect(|&written| self.checksum.update(&bytes[..written]))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.writer.flush()
    }
}

struct Encoder<W>(W);

impl<W: Write> RecordWriter for Encoder<W> {
    fn put(&mut self, record: &impl Serialize) -> Result<()> {
        match bincode::serde::encode_into_std_write(record, &mut self.0, config::legacy()) {
            Ok(_) => Ok(()),
            Err(EncodeError::Io { inner, .. }) => Err(inner.into()),
            Err(error) => Err(Error::Invalid(format!("the data cannot be stored: {error}"))),
        }
    }
}

struct Decoder<'a>(&'a [u8]);

impl<'a> RecordReader<'a> for Decoder<'a> {
    fn get<T: Deserialize<'a>>(&mut self) -> Result<T> {
        // bincode allocates a string before it reads it, so a wrong length must meet a limit first.
        const SMALL: usize = 1 << 27;
        const MEDIUM: usize = 1 << 31;
        const LARGE: usize = 16usize.saturating_mul(MEDIUM);
        let (bytes, legacy) = (self.0, config::legacy());
        let decoded = match bytes.len() {
            ..SMALL => borrow_decode_from_slice(bytes, legacy.with_limit::<SMALL>()),
            SMALL..MEDIUM => borrow_decode_from_slice(bytes, legacy.with_limit::<MEDIUM>()),
            _ => borrow_decode_from_slice(bytes, legacy.with_limit::<LARGE>()),
        };
        let (record, length) =
            decoded.map_err(|error| Error::Format(format!("the snapshot is damaged: {error}")))?;
        self.0 = &self.0[length..];
        Ok(record)
    }
}
