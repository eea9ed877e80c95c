//! A world's networks and agents in one file. docs/formats.md gives the bytes, and only this module knows
//! bincode.

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use bevy_ecs::{entity::EntityHashMap, prelude::*};
use bincode::{config, error::EncodeError, serde::borrow_decode_from_slice};
use neurula_layers::{ExecConfig, Registry};
use neurula_systems::{
    snapshot,
    snapshot::{RecordReader, RecordWriter},
};
use neurula_tensor::{Context, Error, Result, SharedBytes, require_version};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const MAGIC: &[u8; 12] = b"neurula-snap";
const VERSION: u32 = 1;

/// Every network and agent of a world: weights, genomes, state, ids and the clock that the random streams
/// follow. On the same backend and instruction set, a restored world continues bit for bit.
///
/// Your own components, inputs and outputs included, go along as one value that serde can store.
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
/// let agent = world.spawn(Brain::random(network, 7)).id();
/// Snapshot::save(&mut world, &path, &vec![(agent, "Ada")])?;
///
/// let mut world = new_world();
/// let restored = Snapshot::open(&path)?.restore::<Vec<(Entity, String)>>(&mut world)?;
/// for (old, name) in restored.data {
///     world.entity_mut(restored.entities[&old]).insert((Name::new(name), Input([0.0; 2])));
/// }
/// # Ok(()) }
/// ```
pub struct Snapshot {
    bytes: SharedBytes,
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
    /// Agents that wait to be born are born first, which can change their rows and nothing else. A halted
    /// network, or an agent that cannot be born, is an error.
    pub fn save(world: &mut World, path: impl AsRef<Path>, data: &impl Serialize) -> Result<()> {
        super::write_atomically(path.as_ref(), |file| Self::write(world, file, data))
    }

    /// As [`Snapshot::save`], to any writer.
    pub fn write(world: &mut World, writer: impl Write, data: &impl Serialize) -> Result<()> {
        let mut records =
            Encoder(BufWriter::with_capacity(1 << 18, Summed { writer, checksum: crc32fast::Hasher::new() }));
        records.0.write_all(MAGIC)?;
        records.0.write_all(&VERSION.to_le_bytes())?;
        snapshot::save(world, &mut records)?;
        records.put(data)?;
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
        require_version("the snapshot", u32::from_le_bytes(*version).into(), VERSION)?;
        let checksum = crc32fast::hash(&whole[..whole.len() - 4]).to_le_bytes();
        if !rest.ends_with(&checksum) {
            return Err(damaged());
        }
        Ok(Self { bytes, path, registry: Registry::default(), config: None })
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

    /// Spawns the networks and agents in a world that has neurula, and sets its count of ticks. `T` is the
    /// type of the saved data. On failure the world is as it was.
    ///
    /// An agent comes back with its [`Brain`](crate::Brain), [`Lineage`](crate::Lineage) and
    /// [`ThinkEvery`](crate::ThinkEvery).
    pub fn restore<T: DeserializeOwned>(&self, world: &mut World) -> Result<Restored<T>> {
        (*self.bytes).require_unchanged()?;
        let whole = (*self.bytes).as_slice();
        let mut reader = Decoder(&whole[MAGIC.len() + 4..whole.len() - 4]);
        let restored = snapshot::restore(world, &mut reader, &self.registry, self.config, |reader| {
            let data = reader.get().ok().filter(|_| reader.0.is_empty());
            data.ok_or_else(|| Error::Format(format!("its data is not a `{}`", std::any::type_name::<T>())))
        });
        let restored = restored.map(|(entities, data)| Restored { entities, data });
        self.path.iter().fold(restored, Context::in_file)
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
