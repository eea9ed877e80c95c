//! How a child gets its wiring: crossover by aligned genes, noise on its values, and structural mutation.
//!
//! A child has the nodes and links of one parent, so crossing can neither overfill it nor close a cycle. A new node's id is a
//! hash of the link that it splits, so the same change gets the same id in any lineage, with no counter to share.
//! `variation/wiring.wgsl` in neurula-shaders makes the same choices from the same noise.

use super::{Link, Wiring, WiringInternals, WiringRules};
use crate::{Birth, INTEGERS, Inheritance, Mix, Noise};

/// The pairs of ends that are drawn for a new link, until one has none yet.
const LINK_TRIES: u32 = 8;
/// Structural mutation `m` draws from `FIRST_CHOICE + 16m` on, past all genes.
const FIRST_CHOICE: u32 = 1 << 31;

/// The noise of one tensor of one birth, as [`Birth`] numbers it.
#[derive(Clone, Copy)]
struct Draws {
    noise: Noise,
    tensor: u64,
}

impl Draws {
    fn normal(self, gene: u64) -> f32 {
        self.noise.normal(((2 * self.tensor) << 32) + gene)
    }

    fn words(self, number: u64) -> [u32; 2] {
        let bits = self.noise.bits(((2 * self.tensor + 1) << 32) + number);
        [bits as u32, (bits >> 32) as u32]
    }

    fn choice(self, mutation: u32, number: u32) -> [u32; 2] {
        self.words((FIRST_CHOICE + 16 * mutation + number).into())
    }
}

fn unit(bits: u32) -> f32 {
    (bits >> 8) as f32 / INTEGERS as f32
}

fn count_up(count: &mut u32) {
    *count = (*count + 1).min(INTEGERS as u32 - 1);
}

impl WiringRules {
    /// The wiring of the child of `birth`, for the parameter at `index`. `parent` gives that in a slot.
    ///
    /// A cut within the table crosses it as [`Mix::Uniform`] does.
    pub fn child(&self, birth: &Birth<'_>, index: usize, parent: impl Fn(u32) -> Wiring) -> Wiring {
        let (Inheritance { mix, scale }, [mother, father]) = (birth.tensors[index], birth.parents);
        let draws = Draws { noise: birth.noise, tensor: index as u64 };
        let mut child = parent(if mix == Mix::Cut(0) { father } else { mother });
        match mix {
            Mix::Cut(cut) if cut == 0 || cut >= self.shape().iter().product() => {}
            Mix::Blend(share) => child.cross(&parent(father), Some(share), draws),
            _ => child.cross(&parent(father), None, draws),
        }
        if scale > 0.0 {
            child.edit_values(|gene, value| match unit(draws.words(gene)[0]) < birth.rate {
                true => value + scale * draws.normal(gene),
                false => value,
            });
            self.restructure(&mut child, draws);
        }
        child
    }

    /// `mother`, with each gene that `father` has too taken from either by a coin, or this share of the way to his.
    pub fn crossed(&self, [mother, father]: [&Wiring; 2], blend: Option<f32>, noise: Noise) -> Wiring {
        let mut child = mother.clone();
        child.cross(father, blend, Draws { noise, tensor: 0 });
        child
    }

    /// Tries each structural mutation.
    pub fn rewire(&self, wiring: &mut Wiring, noise: Noise) {
        self.restructure(wiring, Draws { noise, tensor: 0 });
    }

    fn restructure(&self, wiring: &mut Wiring, draws: Draws) {
        for (mutation, chance) in (0..).zip(self.chances()).filter(|&(_, chance)| chance > 0.0) {
            let [turn, pick] = draws.choice(mutation, 0);
            if unit(turn) >= chance {
                continue;
            }
            let (pick, nodes, links) = (pick as usize, wiring.nodes.len(), wiring.links.len());
            match mutation {
                0 if nodes > self.outputs => {
                    let id = wiring.nodes.remove(self.outputs + pick % (nodes - self.outputs)).id;
                    wiring.links.retain(|link| link.from != id && link.to != id);
                }
                1 if links > 0 => _ = wiring.links.remove(pick % links),
                2 => self.add_node(wiring, pick),
                3 => self.add_link(wiring, |number| draws.choice(mutation, number)),
                4 if links > 0 => wiring.links[pick % links].is_enabled ^= true,
                5 if self.activations.len() > 1 => {
                    let (node, count) = (&mut wiring.nodes[pick % nodes], self.activations.len());
                    let present =
                        self.activations.iter().position(|&own| own == node.activation).unwrap_or(0);
                    let further = 1 + draws.choice(mutation, 1)[0] as usize % (count - 1);
                    node.activation = self.activations[(present + further) % count];
                }
                _ => {}
            }
        }
    }

    /// Splits the first enabled link from `pick` on.
    fn add_node(&self, wiring: &mut Wiring, pick: usize) {
        let count = wiring.links.len();
        let Some(split) =
            (0..count).map(|step| (pick % count + step) % count).find(|&at| wiring.links[at].is_enabled)
        else {
            return;
        };
        if wiring.nodes.len() == self.max_nodes || count + 2 > self.max_links {
            return count_up(&mut wiring.skipped.full);
        }
        wiring.links[split].is_enabled = false;
        let (Link { from, to, weight, .. }, ids) = (wiring.links[split], (INTEGERS - self.outputs) as u32);
        let hash = Noise::new(0).bits(u64::from(to as u32) << 32 | u64::from(from as u32)) as u32 % ids;
        // A link that was enabled again can be split again.
        let mut candidates = (hash..).map(|number| (self.outputs as u32 + number % ids) as i32);
        let id = candidates.find(|&id| wiring.place(id).is_none()).expect("there are more ids than nodes");
        wiring.nodes.insert(wiring.nodes.partition_point(|node| node.id < id), self.new_node(id));
        wiring.insert(Link::new(from, id, 1.0));
        wiring.insert(Link::new(id, to, weight));
    }

    fn add_link(&self, wiring: &mut Wiring, choice: impl Fn(u32) -> [u32; 2]) {
        let nodes = wiring.nodes.len();
        let draw = |number| {
            let [target, source] = choice(number).map(|word| word as usize);
            let source = source % (self.inputs + nodes);
            let from =
                source.checked_sub(self.inputs).map_or(!(source as i32), |place| wiring.nodes[place].id);
            Link::new(from, wiring.nodes[target % nodes].id, 0.0)
        };
        let is_new = |link: &Link| wiring.find(link).is_err() && (self.is_recurrent || link.from != link.to);
        let Some(link) = (1..=LINK_TRIES).map(draw).find(is_new) else { return };
        if wiring.links.len() == self.max_links {
            return count_up(&mut wiring.skipped.full);
        }
        let place = wiring.insert(Link { weight: 2.0 * unit(choice(LINK_TRIES + 1)[0]) - 1.0, ..link });
        if link.from >= 0 && wiring.find_depths().is_err() {
            wiring.links.remove(place);
            count_up(&mut wiring.skipped.cycles);
        }
    }
}

impl Wiring {
    /// The place of the link with the same ends, or where it would go.
    fn find(&self, link: &Link) -> Result<usize, usize> {
        self.links.binary_search_by_key(&link.key(), Link::key)
    }

    fn insert(&mut self, link: Link) -> usize {
        let place = self.find(&link).expect_err("the link is new");
        self.links.insert(place, link);
        place
    }

    fn cross(&mut self, father: &Self, blend: Option<f32>, draws: Draws) {
        let is_his = |gene: usize| draws.words(gene as u64)[1] & 1 == 1;
        // Unlike a share of their difference, this cannot overflow by more than rounding.
        let between = |hers: f32, his: f32, share: f32| match hers == his {
            true => hers,
            false => ((1.0 - share) * hers + share * his).clamp(f32::MIN, f32::MAX),
        };
        for (gene, node) in self.nodes.iter_mut().enumerate() {
            let Some(his) = father.place(node.id).map(|place| father.nodes[place]) else { continue };
            match blend {
                Some(share) => {
                    node.bias = between(node.bias, his.bias, share);
                    node.response = between(node.response, his.response, share);
                }
                None if is_his(gene) => *node = his,
                None => {}
            }
        }
        let mut others = father.links.iter().peekable();
        for (gene, link) in (self.nodes.len()..).zip(&mut self.links) {
            while others.next_if(|his| his.key() < link.key()).is_some() {}
            let Some(&his) = others.next_if(|his| his.key() == link.key()) else { continue };
            match blend {
                Some(share) => link.weight = between(link.weight, his.weight, share),
                None if is_his(gene) => *link = his,
                None => {}
            }
        }
    }
}
