//! NEAT's species: who belongs to which, how many children each gets, and their sizes over time.
//!
//! All of it is kept as plain numbers of fixed lengths, which a checkpoint stores as they are. A species has a place in a
//! table for as long as it has members, and an id that is never used again.

use neurula_tensor::Wiring;

use crate::evolution::Numbers;

/// The places in the table.
pub const MAX_SPECIES: usize = 64;
/// The generations in the census. When it is full, every other one is dropped.
const CENSUSES: usize = 128;
/// The best species, which are never ended for stagnation.
const SPARED: usize = 2;
/// The power of the ratio of present to wanted species by which the threshold grows in a generation.
const THRESHOLD_GAIN: f64 = 0.2;
/// The name of the census in a strategy's state. A row has a generation, and an id and a size for each place.
pub const CENSUS: &str = "census";
pub const CENSUS_WIDTH: usize = 1 + 2 * MAX_SPECIES;

pub struct Species {
    /// How many there should be.
    wanted: usize,
    /// The generations after which one that has not improved gets no children.
    patience: u64,
    /// By member: the place of its species.
    places: Vec<f64>,
    /// By place: the id, the best fitness so far, and the generation that brought it.
    table: Vec<[f64; 3]>,
    /// The distance within which a member joins a species. It moves so that there are as many as are wanted.
    threshold: f64,
    founded: u64,
    census: Vec<f32>,
}

/// The place of a species, and the member that stands for it: its fittest of the generation before, or its founder.
pub type Leader<'a> = (usize, &'a Wiring);

/// A species, and its part in the next generation.
pub struct Brood {
    pub place: usize,
    /// Its members, the fittest first.
    pub members: Vec<usize>,
    pub children: usize,
    /// Whether its fittest member is the best that it has had.
    pub has_improved: bool,
}

impl Species {
    pub fn new(size: usize, wanted: usize, patience: u64) -> Self {
        let (places, table, census) =
            (vec![0.0; size], vec![[0.0; 3]; MAX_SPECIES], vec![0.0; CENSUSES * CENSUS_WIDTH]);
        Self { wanted, patience, places, table, threshold: 1.0, founded: 0, census }
    }

    /// Shares out the next generation. `order` has the members that did not fail, the fittest first, and `merits` are their
    /// fitnesses from 0 up. A species counts by the mean of those, which is fitness sharing.
    pub fn broods(
        &mut self,
        generation: u64,
        order: &[usize],
        fitness: &[f64],
        merits: &[f64],
    ) -> Vec<Brood> {
        let (mut broods, mut numbers) = (Vec::<Brood>::new(), [usize::MAX; MAX_SPECIES]);
        for &member in order {
            let place = self.places[member] as usize % MAX_SPECIES;
            if numbers[place] == usize::MAX {
                numbers[place] = broods.len();
                broods.push(Brood { place, members: Vec::new(), children: 0, has_improved: false });
            }
            broods[numbers[place]].members.push(member);
        }
        let mut rank = 0..;
        broods.retain_mut(|Brood { place, members, has_improved, .. }| {
            let [_, record, since] = &mut self.table[*place];
            *has_improved = fitness[members[0]] > *record;
            if *has_improved {
                (*record, *since) = (fitness[members[0]], generation as f64);
            }
            rank.next() < Some(SPARED) || generation as f64 - *since < self.patience as f64
        });
        let mean = |brood: &Brood| {
            brood.members.iter().map(|&member| merits[member]).sum::<f64>() / brood.members.len() as f64
        };
        let shares = Vec::from_iter(broods.iter().map(|brood| mean(brood) + 1e-9));
        // The fittest member's species gets a child before all are rounded.
        let (total, size) = (shares.iter().sum::<f64>(), self.places.len());
        let (mut sum, mut given) = (0.0, 0);
        for (brood, share) in broods.iter_mut().zip(shares) {
            sum += share;
            let end = 1 + (sum / total * (size - 1) as f64).round() as usize;
            (brood.children, given) = (end - given, end);
        }
        broods
    }

    /// The place of the first of `leaders` that `member` is near enough to join.
    pub fn find(&self, member: &Wiring, leaders: &[Leader<'_>]) -> Option<usize> {
        // The genes that one has more than the other cannot match.
        let is_near = |leader: &Wiring| {
            let surplus = member.nodes().len().abs_diff(leader.nodes().len())
                + member.links().len().abs_diff(leader.links().len());
            (surplus as f64) < self.threshold && f64::from(member.distance(leader)) < self.threshold
        };
        leaders.iter().find(|(_, leader)| is_near(leader)).map(|&(place, _)| place)
    }

    /// Sorts the `members` of `generation` into species. Each comes with what [`Species::find`] gave for the `leaders`. One
    /// that found none joins a species that is new in this generation, or else founds one.
    pub fn sort<'a>(
        &mut self,
        generation: u64,
        members: impl Iterator<Item = (&'a Wiring, Option<usize>)>,
        mut leaders: Vec<Leader<'a>>,
    ) {
        let (mut sizes, old) = ([0.0; MAX_SPECIES], leaders.len());
        for (number, (member, found)) in members.enumerate() {
            let near = found.or_else(|| self.find(member, &leaders[old..]));
            let place = near.unwrap_or_else(|| {
                let Some(place) =
                    (0..MAX_SPECIES).find(|&place| leaders.iter().all(|(taken, _)| *taken != place))
                else {
                    let nearest =
                        leaders.iter().min_by(|a, b| member.distance(a.1).total_cmp(&member.distance(b.1)));
                    return nearest.expect("the table is full").0;
                };
                self.founded += 1;
                self.table[place] = [self.founded as f64, f64::MIN, generation as f64];
                leaders.push((place, member));
                place
            });
            (self.places[number], sizes[place]) = (place as f64, sizes[place] + 1.0);
        }
        let count = sizes.iter().filter(|&&size| size > 0.0).count();
        self.threshold =
            (self.threshold * (count as f64 / self.wanted as f64).powf(THRESHOLD_GAIN)).clamp(1e-3, 1e6);
        self.count(generation, &sizes);
    }

    fn count(&mut self, generation: u64, sizes: &[f32; MAX_SPECIES]) {
        let spacing = |generation: u64| (generation / CENSUSES as u64 + 1).next_power_of_two();
        if !generation.is_multiple_of(spacing(generation)) {
            return;
        }
        let rows = self.census.as_chunks_mut::<CENSUS_WIDTH>().0;
        if generation > 0 && spacing(generation) > spacing(generation - 1) {
            (0..CENSUSES).for_each(|row| rows[row] = rows.get(2 * row).copied().unwrap_or([0.0; _]));
        }
        let [number, species @ ..] = &mut rows[(generation / spacing(generation)) as usize];
        *number = (generation + 1) as f32;
        for ((entry, [id, ..]), &size) in species.as_chunks_mut().0.iter_mut().zip(&self.table).zip(sizes) {
            *entry = [*id as f32, size];
        }
    }

    pub fn state(&mut self) -> [(&'static str, Numbers<'_>); 5] {
        [
            ("species.places", Numbers::F64(&mut self.places)),
            ("species.table", Numbers::F64(self.table.as_flattened_mut())),
            ("species.threshold", Numbers::F64(std::slice::from_mut(&mut self.threshold))),
            ("species.founded", Numbers::Count(&mut self.founded)),
            (CENSUS, Numbers::F32(&mut self.census)),
        ]
    }
}
