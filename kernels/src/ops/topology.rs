//! One step of each agent's own wiring.
//!
//! The nodes of a group, which `storage/packed_wiring.rs` describes, are summed and activated side by side. With AVX-512 a
//! round's sources are looked up in registers, if there are at most 64, and otherwise they are fetched half a vector at a time. No
//! loop is as short as a round, whose length no processor could predict.

use std::{cell::RefCell, f32::consts::TAU, ops::Range};

use bytemuck::Zeroable;
use fearless_simd::{f32x8, prelude::*, u32x8, u32x16};
use neurula_tensor::{Aggregation, NodeActivation, WiringRules};

use crate::{
    simd::{
        dispatch::dispatch,
        math::{clamp, exp, gate, ln, relu, sin_turns, softplus, tanh},
        vector::{LANES, Lines, Vector, load, look_up_64, prefetch, splat, store},
    },
    storage::{
        packed_wiring::{HALF, Parts},
        wirings::SlotWirings,
    },
    tiles::{
        tile::Tile,
        window::{Rows, Window},
    },
};

/// Any `u16` is an index into so many, which spares the loop over the links its checks.
const SOURCES: usize = 1 << 16;
/// Where the new values of a recurrent wiring go, which no link reads.
const NEXT: usize = SOURCES - WiringRules::MAX_NODES - LANES;
/// How many agents ahead a wiring is fetched.
const LEAD: usize = 3;

/// The inputs, and then the nodes. They start on a cache line, so that few vectors straddle two.
#[derive(Clone, Copy, Zeroable)]
#[repr(align(64))]
struct Values([f32; SOURCES]);

struct Buffers {
    values: Box<Values>,
    /// Those of one node whose aggregation is not the sum.
    terms: Vec<f32>,
}

thread_local! {
    static BUFFERS: RefCell<Buffers> = RefCell::new(Buffers { values: bytemuck::zeroed_box(), terms: Vec::new() });
}

/// What is looked up once for all the agents of a tile.
#[derive(Clone, Copy)]
struct Agents<'a> {
    input: Rows<'a>,
    slots: &'a [u32],
    wirings: SlotWirings<'a>,
}

impl Agents<'_> {
    /// The slot whose turn it is to be fetched.
    #[inline(always)]
    fn ahead(self, agent: usize) -> u32 {
        self.slots[(agent + LEAD).min(self.slots.len() - 1)]
    }
}

pub fn run(tile: &Tile<'_>, output: &mut Window<'_>) {
    let level = tile.frame.shared.level;
    let agents = Agents { input: tile.input(0), slots: tile.frame.batch.slots, wirings: tile.wirings() };
    BUFFERS.with_borrow_mut(|buffers| match tile.step.state {
        Some(_) => dispatch!(level, simd => {
            let states = tile.states();
            tile.each_sequence_unfetched(#[inline(always)] |mut own| {
                // The state of 64 nodes touches up to five lines.
                states.lines(agents.ahead(own.agent)).fetch_blindly(5);
                sequence(simd, agents, (own.agent, own.rows), Some(own.state.row_and_rest(0)), buffers, output);
            })
        }),
        None => dispatch!(level, simd => for own in tile.rows_by_agent() {
            sequence(simd, agents, own, None, buffers, output);
        }),
    });
}

/// One agent's rows.
#[inline(always)]
fn sequence<S: Simd>(
    simd: S,
    agents @ Agents { input, slots, wirings }: Agents<'_>,
    (agent, rows): (usize, Range<usize>),
    mut state: Option<&mut [f32]>,
    buffers: &mut Buffers,
    output: &mut Window<'_>,
) {
    let mut coming = wirings.get(agents.ahead(agent)).lines();
    prefetch(input.values.as_ptr().wrapping_add((rows.end + 2 * LEAD) * input.stride).cast());
    let parts = wirings.get(slots[agent]).parts();
    let nodes = parts.nodes();
    for row in rows {
        for first in (0..input.width).step_by(LANES) {
            store(load(simd, input.row(row), first), &mut buffers.values.0[..], first);
        }
        let Some(state) = &mut state else {
            step(simd, &parts, [input.width + nodes, input.width], buffers, &mut coming);
            let outputs = output.row(row).iter_mut().zip(parts.places);
            outputs.for_each(|(output, &place)| *output = buffers.values.0[input.width + usize::from(place)]);
            continue;
        };
        for first in (0..nodes).step_by(LANES) {
            store(load(simd, state, first), &mut buffers.values.0[..], input.width + first);
        }
        step(simd, &parts, [input.width + nodes, NEXT], buffers, &mut coming);
        let (next, output) = (&buffers.values.0[NEXT..], output.row(row));
        let table = registers(simd, next);
        for first in (0..nodes).step_by(LANES) {
            match look_up_64(&table, &parts.places[first..]).filter(|_| nodes <= 4 * LANES) {
                Some(values) => store(values, &mut state[..nodes], first),
                None => (first..nodes.min(first + LANES))
                    .for_each(|node| state[node] = next[usize::from(parts.places[node])]),
            }
        }
        output.iter_mut().zip(parts.places).for_each(|(output, &place)| *output = next[usize::from(place)]);
    }
    if coming.left > 1 {
        coming.fetch(coming.left);
    }
}

#[inline(always)]
fn registers<S: Simd>(simd: S, values: &[f32]) -> [Vector<S>; 4] {
    let values = &values[..4 * LANES];
    [
        load(simd, values, 0),
        load(simd, values, LANES),
        load(simd, values, 2 * LANES),
        load(simd, values, 3 * LANES),
    ]
}

/// Links read this many `sources` among the values, and the nodes are written from `target` on.
#[inline(always)]
fn step<S: Simd>(
    simd: S,
    parts: &Parts<'_>,
    [sources, target]: [usize; 2],
    buffers: &mut Buffers,
    coming: &mut Lines,
) {
    let (lanes, zero) = (u32x16::from_fn(simd, |lane| lane as u32), splat(simd, 0.0));
    let (mut node, mut link, mut rounds) = (0, 0, parts.rounds);
    for &[size, count] in parts.groups {
        let (own, table) = (
            rounds.split_off(..count.into()).expect("the rounds add up"),
            registers(simd, &buffers.values.0[..]),
        );
        let mut sums = zero;
        if parts.head.has_aggregations != 0 {
            sums = Vector::load_array(
                simd,
                aggregate(parts, node..node + usize::from(size), (link, own), buffers),
            );
            link += own.iter().map(|&filled| usize::from(filled)).sum::<usize>();
        } else if sources <= 4 * LANES && look_up_64(&table, parts.sources).is_some() {
            for &filled in own {
                let (values, is_link) = (
                    look_up_64(&table, &parts.sources[link..]).unwrap_or(zero),
                    lanes.simd_lt(u32::from(filled)),
                );
                // What lies past the last link, or the last node, may be subnormal, which is slow to multiply.
                let weights = is_link.select(load(simd, parts.weights, link), zero);
                sums = is_link.select(weights.mul_add(values, sums), sums);
                link += usize::from(filled);
                coming.fetch_blindly(2);
            }
        } else {
            let (mut low, mut high) = simd.split_f32x16(zero);
            for filled in own.iter().map(|&filled| usize::from(filled)) {
                if filled > HALF {
                    high = add_links(parts, &buffers.values.0, link + HALF, filled - HALF, high);
                }
                low = add_links(parts, &buffers.values.0, link, filled, low);
                link += filled;
                coming.fetch_blindly(2);
            }
            sums = simd.combine_f32x8(low, high);
        }
        let is_node = lanes.simd_lt(u32::from(size));
        let response = is_node.select(load(simd, parts.responses, node), zero);
        let z = response.mul_add(sums, is_node.select(load(simd, parts.biases, node), zero));
        let kinds = load(simd, bytemuck::cast_slice(parts.functions), node).to_bits() & 0xff;
        let value = activate(parts.head.activations, kinds, z);
        coming.fetch_blindly(3);
        // NaN passes through every activation. The lanes past the group are written again before they are read.
        store(z.simd_eq(z).select(value, z), &mut buffers.values.0[..], target + node);
        node += usize::from(size);
    }
}

/// `sums`, with what `count` links from the `first` on bring to their first lanes.
#[inline(always)]
fn add_links<S: Simd>(
    parts: &Parts<'_>,
    values: &[f32; SOURCES],
    first: usize,
    count: usize,
    sums: f32x8<S>,
) -> f32x8<S> {
    let (simd, weights) = (sums.simd, f32x8::from_slice(sums.simd, &parts.weights[first..][..HALF]));
    let is_link = u32x8::from_fn(simd, |lane| lane as u32).simd_lt(count as u32);
    let (zero, sources) = (f32x8::splat(simd, 0.0), &parts.sources[first..][..HALF]);
    let values = f32x8::from_fn(
        simd,
        #[inline(always)]
        |lane| values[usize::from(sources[lane])],
    );
    is_link.select(weights, zero).mul_add(is_link.select(values, zero), sums)
}

/// For the `nodes` of a group, whose `rounds` start at the `first` link.
fn aggregate(
    parts: &Parts<'_>,
    nodes: Range<usize>,
    (first, rounds): (usize, &[u8]),
    Buffers { values, terms }: &mut Buffers,
) -> [f32; LANES] {
    let mut results = [0.0; LANES];
    for ((lane, node), result) in nodes.enumerate().zip(&mut results) {
        let mut link = first + lane;
        terms.clear();
        for &filled in rounds.iter().take_while(|&&filled| lane < filled.into()) {
            terms.push(parts.weights[link] * values.0[usize::from(parts.sources[link])]);
            link += usize::from(filled);
        }
        let (all, count) = (terms.iter().copied(), terms.len());
        *result = match Aggregation::ALL[parts.functions[node] as usize >> 8] {
            Aggregation::Product => all.product(),
            _ if count == 0 => 0.0,
            _ if terms.iter().any(|term| term.is_nan()) => f32::NAN,
            Aggregation::Sum => all.sum(),
            Aggregation::Mean => all.sum::<f32>() / count as f32,
            Aggregation::Max => all.fold(f32::NEG_INFINITY, f32::max),
            Aggregation::Min => all.fold(f32::INFINITY, f32::min),
            Aggregation::Maxabs => {
                all.fold(0.0, |widest, term| if term.abs() > widest.abs() { term } else { widest })
            }
            Aggregation::Median => {
                terms.sort_unstable_by(f32::total_cmp);
                terms[(count - 1) / 2].midpoint(terms[count / 2])
            }
            _ => unreachable!("every aggregation has a kernel"),
        };
    }
    results
}

/// Each lane of `z` through the activation that `kinds` names. `present` has a bit for each that some lane may have.
#[inline(always)]
fn activate<S: Simd>(present: u32, kinds: u32x16<S>, z: Vector<S>) -> Vector<S> {
    let (zero, one, mut value) = (splat(z.simd, 0.0), splat(z.simd, 1.0), z);
    // Out of a loop over the bits, the compiler would hoist the work of activations that no node has.
    macro_rules! each {
        ($($kind:ident => $result:expr,)*) => {$(
            if present & 1 << NodeActivation::$kind as u32 != 0 {
                value = kinds.simd_eq(NodeActivation::$kind as u32).select($result, value);
            }
        )*
        const { assert!([$(NodeActivation::$kind),*].len() == NodeActivation::ALL.len()) };
        };
    }
    each! {
        Identity => z,
        Tanh => tanh(z * 2.5),
        Sigmoid => gate(one, clamp(z * 5.0, 60.0)),
        Clamped => clamp(z, 1.0),
        Relu => relu(z),
        Lelu => z.simd_gt(0.0).select(z, z * 0.005),
        Elu => z.simd_gt(0.0).select(z, exp(z) - 1.0),
        Selu => z.simd_gt(0.0).select(z, (exp(z) - 1.0) * 1.673_263_2) * 1.050_701,
        Softplus => softplus(clamp(z * 5.0, 60.0)) * 0.2,
        Sin => {
            let turns = clamp(z * 5.0, 60.0) * TAU.recip();
            let turns = turns - (turns + 0.5).floor();
            sin_turns(turns.abs().simd_gt(0.25).select(splat(z.simd, 0.5).copysign(turns) - turns, turns))
        },
        Gauss => exp(clamp(z, 3.4) * clamp(z, 3.4) * -5.0),
        Hat => relu(one - z.abs()),
        Abs => z.abs(),
        Square => z * z,
        Cube => z * z * z,
        Exp => exp(clamp(z, 60.0)),
        Log => ln(z.simd_gt(1e-7).select(z, splat(z.simd, 1e-7))),
        Inv => z.simd_eq(0.0).select(zero, one / z),
    }
    value
}
