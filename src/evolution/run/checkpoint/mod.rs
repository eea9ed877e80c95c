//! What a run has achieved, and the file that keeps it. docs/formats.md gives the format.
//!
//! The file is safetensors with the strategy's state, the champion, the normaliser and the history, under one
//! checksum. It also records the experiment's identity, and a run whose task, seed, network or strategy differs is not
//! resumed from it. It is not a model: the champion is saved as one beside it. A journal is such a file too, with scores in place
//! of the strategy's state.

mod version_1;

use std::path::{Path, PathBuf};

use bytemuck::{cast_slice, cast_slice_mut};
use neurula_tensor::{Context, ensure, require_version};
use serde_json::{Value, json};

use crate::{
    Checkpoint, DType, Error, Metadata, Result, Tensor,
    evolution::{
        Generation, Numbers, Space,
        listener::{CHUNK, Listener},
        search::Search,
    },
    files::{Entry, safetensors},
};

const KEY: &str = "neurula.run";
const VERSION: u32 = 4;
const HISTORY: &str = "history";
const NORMALIZERS: [&str; 2] = ["normalizer", "champion.normalizer"];
const OBSERVED: &str = "observed";
/// The columns of the history in each version.
const COLUMNS: [usize; VERSION as usize] = [5, 5, 6, 11];
const LAST_CONTENDER: &str = "last_contender";
/// The parts of the state of MAP-Elites that came with version 4. An older one starts without them.
pub const LATER_PARTS: [&str; 3] = ["descriptors", "challenger_descriptors", "floor"];
/// The entry of the metadata with the CRC-32 of the rest.
const CHECKSUM: &str = "checksum";
/// The tensor of a journal, and the entry of its identity with the checksum of its checkpoint.
const SCORES: &str = "scores";
const FOLLOWS: &str = "follows";

pub struct Progress {
    pub search: Search,
    /// The means and the scales of the members' normaliser, if they have one.
    pub normalizer: Vec<f32>,
    /// If that follows the run, the moments of all that they have observed, and otherwise nothing.
    pub observed: Vec<f64>,
    pub champion: Vec<f32>,
    /// The same, unless the champion is still the network that the run was given.
    pub champion_normalizer: Vec<f32>,
    /// The champion's fitness in its trial.
    pub record: f64,
    pub history: Vec<Generation>,
    /// 1 from the end of a generation until its contender has been tried, and otherwise 0.
    pub due_trials: u64,
    /// A hash of the last network that had a trial, or 0.
    pub last_contender: u64,
}

pub struct Stored {
    pub path: PathBuf,
    pub identity: Value,
    pub checksum: Value,
    /// The generations that came after those of a checkpoint.
    pub journal: Option<Box<Stored>>,
    version: u64,
    file: Checkpoint,
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Checkpoint::open_file(path)?;
        let read = || -> Result<_> {
            let mut entry: Value = serde_json::from_str(&file.metadata().require::<String>(KEY)?)
                .map_err(|error| Error::Format(format!("it is damaged: {error}")))?;
            let version = entry["version"].as_u64().unwrap_or(0);
            require_version("it", version, VERSION)?;
            Ok((entry["experiment"].take(), entry[CHECKSUM].take(), version))
        };
        let (identity, checksum, version) = read().in_file(path)?;
        Ok(Self { path: path.to_owned(), identity, checksum, journal: None, version, file })
    }

    /// With the journal at `path`, unless the run was killed just after this checkpoint had outdated it.
    pub fn with_journal(self, path: &Path) -> Result<Self> {
        let journal = Self::open(path)?;
        let length = |stored: &Self| stored.bytes(HISTORY).map(<[u8]>::len).in_file(&stored.path);
        if length(&journal)? <= length(&self)? {
            return Ok(self);
        }
        if journal.identity[FOLLOWS] != self.checksum {
            let cause = "it follows another checkpoint; remove it to go on from the one beside it";
            return Err(Error::Invalid(cause.into())).in_file(path);
        }
        Ok(Self { journal: Some(journal.into()), ..self })
    }

    pub fn has_generations(&self) -> bool {
        self.journal.is_some() || !self.bytes(HISTORY).is_ok_and(<[u8]>::is_empty)
    }

    /// Fails unless it is a run of the experiment with this `identity`.
    pub fn require_identity(&self, identity: &Value) -> Result<()> {
        // Another seed or strategy can give another network too, and is the likelier cause.
        let has_other_method = self.identity["strategy"]["method"] != identity["strategy"]["method"];
        let keys = ["task", "seed"]
            .into_iter()
            .chain(has_other_method.then_some("strategy"))
            .chain(identity.as_object().into_iter().flatten().map(|entry| &**entry.0));
        for (key, then, now) in keys.map(|key| (key, &self.identity[key], &identity[key])) {
            let options = [then, now].into_iter().filter_map(Value::as_object).flatten().map(|entry| entry.0);
            for option in options.filter(|_| key == "strategy" && !has_other_method) {
                let (then, now) = (&then[option], &now[option]);
                ensure!(
                    then == now,
                    Invalid,
                    "the run has strategy.{option} {then}, and cannot be resumed with {now}"
                );
            }
            ensure!(then == now, Invalid, "the run has {key} {then}, and cannot be resumed with {now}");
        }
        Ok(())
    }

    /// Before version 4, all generations had one `size`, and their evaluations were not stored.
    pub fn history(&self, size: usize) -> Result<Vec<Generation>> {
        let values: Vec<f64> = bytemuck::pod_collect_to_vec(self.bytes(HISTORY)?);
        let generation = |(number, row): (u64, &[f64])| {
            let optional = |column: usize| row.get(column).copied().filter(|value| !value.is_nan());
            let count = |column| optional(column).map(|count| count as u64);
            Generation {
                number,
                best: row[0],
                mean: row[1],
                champion: row[2],
                diversity: row[3],
                failures: row[4] as usize,
                steps: count(5).unwrap_or(0),
                evaluations: count(6).unwrap_or(number * size as u64),
                trial_steps: count(7).unwrap_or(0),
                contender: optional(8),
                qd_score: optional(9),
                coverage: optional(10),
            }
        };
        Ok((1..).zip(values.chunks_exact(COLUMNS[self.version as usize - 1])).map(generation).collect())
    }

    /// Whether its folder has just the four files of the releases before version 4.
    pub fn predates_records(&self) -> bool {
        self.version < 4
    }

    /// Whether its version had no tensor of this `name`.
    fn may_lack(&self, name: &str) -> bool {
        let is_later_part = name.strip_prefix("strategy.").is_some_and(|part| LATER_PARTS.contains(&part));
        self.is_version_1()
            || (self.version < 3 && name == OBSERVED)
            || (self.version < 4 && (name == LAST_CONTENDER || is_later_part))
    }

    fn is_version_1(&self) -> bool {
        self.version == 1
    }

    fn bytes(&self, name: &str) -> Result<&[u8]> {
        self.file.require(name).map(Tensor::bytes)
    }
}

impl Progress {
    pub fn new(search: Search, space: &Space, normalizer: Vec<f32>) -> Self {
        let (champion, champion_normalizer) = (space.start().to_vec(), normalizer.clone());
        Self {
            search,
            normalizer,
            observed: Vec::new(),
            champion,
            champion_normalizer,
            record: f64::NAN,
            history: Vec::new(),
            due_trials: 0,
            last_contender: 0,
        }
    }

    /// A tie goes to the contender, which has had more training.
    pub fn is_beaten_by(&self, score: f64) -> bool {
        score >= self.record || self.record.is_nan()
    }

    /// All but the history. A journal has its `scores` in place of the strategy's state.
    fn arrays<'a>(&'a mut self, scores: Option<&'a mut [f64]>) -> Vec<(String, DType, &'a mut [u8])> {
        let own = [
            (NORMALIZERS[0], Numbers::F32(&mut self.normalizer)),
            ("champion.values", Numbers::F32(&mut self.champion)),
            (NORMALIZERS[1], Numbers::F32(&mut self.champion_normalizer)),
            ("champion.fitness", Numbers::F64(std::slice::from_mut(&mut self.record))),
            ("due_trials", Numbers::Count(&mut self.due_trials)),
            (OBSERVED, Numbers::F64(&mut self.observed)),
            (LAST_CONTENDER, Numbers::Count(&mut self.last_contender)),
        ];
        let state = if scores.is_none() { self.search.state() } else { Vec::new() };
        let strategy = state.into_iter().map(|(name, numbers)| (format!("strategy.{name}"), numbers));
        let own = own.into_iter().chain(scores.map(|scores| (SCORES, Numbers::F64(scores))));
        let all = own.map(|(name, numbers)| (name.to_owned(), numbers)).chain(strategy);
        all.map(|(name, numbers)| match numbers {
            Numbers::F32(values) => (name, DType::F32, cast_slice_mut(values)),
            Numbers::F64(values) => (name, DType::F64, cast_slice_mut(values)),
            Numbers::Count(count) => (name, DType::I64, bytemuck::bytes_of_mut(count)),
        })
        .collect()
    }

    /// The size of a checkpoint, without its history.
    pub fn bytes(&mut self) -> usize {
        self.arrays(None).iter().map(|(.., bytes)| bytes.len()).sum()
    }

    /// What ranks compare after each generation. It fetches nothing from a device, and leaves out the history's rows,
    /// which would take longer each time.
    pub fn digest(&mut self, identity: &Value) -> u32 {
        let Search::Pooled(strategy, survey) = &self.search else { return self.hash(identity) };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(identity.to_string().as_bytes());
        let figures = [self.history.len() as f64, self.record, survey.diversity];
        for numbers in [&figures, strategy.archive().unwrap_or_default()] {
            hasher.update(cast_slice(numbers));
        }
        [&survey.best, &self.champion, &self.normalizer]
            .into_iter()
            .for_each(|values| hasher.update(cast_slice(values)));
        hasher.finalize()
    }

    /// Of the state, without the history's rows.
    fn hash(&mut self, identity: &Value) -> u32 {
        checksum(identity, self.history.len(), self.arrays(None).into_iter().map(|(.., bytes)| &*bytes))
    }

    /// Writes a checkpoint, and returns its checksum.
    pub fn save(&mut self, identity: &Value, path: &Path, listener: Listener<'_>) -> Result<u32> {
        self.write(identity, None, path, listener)
    }

    /// Writes the `scores` that came after the `checkpoint` with this checksum.
    pub fn save_journal(&mut self, checkpoint: u32, scores: &mut [f64], path: &Path) -> Result<()> {
        self.write(&json!({ FOLLOWS: checkpoint }), Some(scores), path, Listener::default()).map(drop)
    }

    fn write(
        &mut self,
        identity: &Value,
        scores: Option<&mut [f64]>,
        path: &Path,
        listener: Listener<'_>,
    ) -> Result<u32> {
        let row = |at: &Generation| {
            let counts =
                [at.failures as u64, at.steps, at.evaluations, at.trial_steps].map(|count| count as f64);
            let optional = [at.contender, at.qd_score, at.coverage].map(|value| value.unwrap_or(f64::NAN));
            [at.best, at.mean, at.champion, at.diversity].into_iter().chain(counts).chain(optional)
        };
        let history: Vec<_> = self.history.iter().flat_map(row).flat_map(f64::to_le_bytes).collect();
        let (generations, arrays) = (self.history.len(), self.arrays(scores));
        let own = arrays.iter().map(|(.., bytes)| &**bytes);
        let checksum = checksum(identity, generations, own.clone().chain([&history[..]]));
        let (mut metadata, entry) =
            (Metadata::default(), json!({ "version": VERSION, "experiment": identity, CHECKSUM: checksum }));
        metadata.set(KEY, Entry::Text(entry.to_string()));
        let rows = [generations, COLUMNS[VERSION as usize - 1]];
        let shapes = Vec::from_iter(arrays.iter().map(|(_, dtype, bytes)| [bytes.len() / dtype.bytes(1)]));
        let mut entries = vec![(HISTORY, DType::F64, &rows[..])];
        entries.extend(
            arrays.iter().zip(&shapes).map(|((name, dtype, _), shape)| (&**name, *dtype, &shape[..])),
        );
        // The state may take gigabytes, so it is written from where it lies.
        let contents = Vec::from_iter([&history[..]].into_iter().chain(own));
        listener.write(path, |file| {
            let order = safetensors::write_header(&metadata, &entries, file)?;
            Ok(order.into_iter().try_for_each(|index| file.write_all(contents[index]))?)
        })?;
        Ok(checksum)
    }

    /// Takes all from a `stored` checkpoint.
    pub fn restore(&mut self, stored: &Stored, listener: Listener<'_>) -> Result<()> {
        self.read(stored, None, listener)
    }

    /// Takes all but the strategy's state from a `journal`, and returns its scores.
    pub fn restore_journal(&mut self, journal: &Stored) -> Result<Vec<f64>> {
        let mut scores = vec![0.0; journal.bytes(SCORES)?.len() / size_of::<f64>()];
        self.read(journal, Some(&mut scores), Listener::default()).map(|()| scores)
    }

    fn read(&mut self, stored: &Stored, scores: Option<&mut [f64]>, listener: Listener<'_>) -> Result<()> {
        let mut covered = Vec::from_iter(
            version_1::OWN_TENSORS.into_iter().filter(|_| stored.is_version_1()).map(String::from),
        );
        for (name, _, bytes) in self.arrays(scores) {
            if stored.may_lack(&name) && stored.bytes(&name).is_err() {
                continue;
            }
            let source = stored.bytes(&name)?;
            ensure!(source.len() == bytes.len(), Format, "it is damaged: tensor `{name}` has another length");
            for (own, chunk) in bytes.chunks_mut(CHUNK).zip(source.chunks(CHUNK)) {
                own.copy_from_slice(chunk);
                listener.heed()?;
            }
            if !covered.contains(&name) {
                covered.push(name);
            }
        }
        self.history = stored.history(self.search.size())?;
        let tensors = covered.iter().map(|name| &**name).chain([HISTORY]).map(|name| stored.bytes(name));
        let checksum = checksum(&stored.identity, self.history.len(), tensors.collect::<Result<Vec<_>>>()?);
        ensure!(stored.checksum == checksum, Format, "it is damaged: its checksum is wrong");
        if stored.is_version_1() {
            for (name, normalizer) in
                version_1::SUMS.into_iter().zip([&mut self.normalizer, &mut self.champion_normalizer])
            {
                let sums: Vec<f64> = bytemuck::pod_collect_to_vec(stored.bytes(name)?);
                ensure!(
                    sums.len() / 2 == normalizer.len() / 2,
                    Format,
                    "it is damaged: tensor `{name}` has another length"
                );
                version_1::fit_normalizer(&sums, normalizer);
            }
        }
        Ok(())
    }
}

fn checksum<'a>(identity: &Value, generations: usize, tensors: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(identity.to_string().as_bytes());
    hasher.update(&(generations as u64).to_le_bytes());
    tensors.into_iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}
