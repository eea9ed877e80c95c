//! How each kind of layer's tensors follow its units.
//!
//! One rule keeps behaviour as it was: nothing that was there reads a new unit, so new columns are zero. New rows are drawn,
//! which gives mutation something to build on, unless their units are seen without passing through such a column. A kind that is
//! not listed here keeps the leading corner of each tensor.

use neurula_tensor::{Init, Noise, Result, Wiring, WiringInternals, ensure};

use super::{
    NewLayer, OldTensors,
    axis::Axis,
    genes::{GeneMoves, Start, WiringMove},
};

/// Whether a layer of this kind gives units of its own, in place of those that it reads.
pub fn makes_units(kind: &str) -> bool {
    ["linear", "gru", "lstm", "plastic", "topology", "embedding", "conv2d"].contains(&kind)
}

/// Whether a new unit that reaches a layer of this kind can be kept from changing the others.
pub fn isolates_units(kind: &str) -> bool {
    makes_units(kind)
        || [
            "residual",
            "normalizer",
            "soft_cap",
            "elementwise",
            "position_embedding",
            "mamba",
            "attention",
            "feed_forward",
        ]
        .contains(&kind)
}

/// How many numbers the old layer with this `name` read, if its first tensor tells.
pub fn old_inputs(layer: &NewLayer<'_>, name: &str, old: &OldTensors<'_>) -> Option<usize> {
    let (start, shape) = old.find(name, layer.tensors.first()?.0)?;
    match layer.kind {
        "topology" => Some(Wiring::from_table(&old.sample[start..][..shape.iter().product()]).ok()?.inputs()),
        "linear" if layer.weights.transposed => shape.first().copied(),
        "linear" | "gru" | "lstm" | "normalizer" | "rms_norm" | "layer_norm" => shape.last().copied(),
        _ => None,
    }
}

/// One layer that continues an old one.
pub struct Continuation<'a> {
    pub layer: &'a NewLayer<'a>,
    pub old_name: &'a str,
    pub old: &'a OldTensors<'a>,
    pub genes: &'a mut GeneMoves,
    pub input: &'a Axis,
    pub output: &'a Axis,
    /// What its new outputs start as.
    pub start: Start,
}

/// What the state of a layer needs of that.
#[derive(Default)]
pub struct StateAxes {
    /// The rows of what a plastic layer has learned.
    pub rows: Option<Axis>,
    /// Unless the first ones stay where they are.
    pub columns: Option<Axis>,
}

impl Continuation<'_> {
    /// Returns the axis of the layer's outputs, and those of its state.
    pub fn apply(mut self) -> Result<(Axis, StateAxes)> {
        let (input, output, mut state) = (self.input, self.output, StateAxes::default());
        let units = match self.layer.kind {
            "linear" => {
                self.projection("", output, input, self.start);
                output.within(self.rows("")[1])
            }
            "gru" | "lstm" => {
                let hidden = self.size("weight_hh", 1)[1];
                let is_gru = self.layer.kind == "gru";
                let gates = Axis::joined(std::iter::repeat_n((output, hidden), if is_gru { 3 } else { 4 }));
                for (side, read) in [("ih", input), ("hh", output)] {
                    self.tensor(&format!("weight_{side}"), &[&gates, read], &[(0, self.start)]);
                    self.tensor(&format!("bias_{side}"), &[&gates], &[(0, self.start)]);
                }
                state.columns =
                    Some(Axis::joined(std::iter::repeat_n((output, hidden), if is_gru { 1 } else { 2 })));
                output.within(hidden)
            }
            "plastic" => {
                let ([columns, old], terms) = (self.size("innate", 1), Axis::prefix(self.size("rule", 1)[0]));
                let biases = columns - input.0.len();
                let read =
                    Axis::joined([(input, old.saturating_sub(biases)), (&Axis::prefix(biases), biases)]);
                self.tensor("innate", &[output, &read], &[(0, self.start)]);
                self.tensor("rule", &[output, &terms, &read], &[(0, self.start)]);
                state = StateAxes { rows: Some(read), columns: Some(output.clone()) };
                output.within(self.size("innate", 0)[1])
            }
            "topology" => self.wiring(),
            "embedding" | "position_embedding" => {
                let (entries, is_table) =
                    (Axis::prefix(self.size("weight", 0)[0]), self.layer.kind == "embedding");
                let (units, start) = if is_table { (output, self.start) } else { (input, Start::Zero) };
                self.tensor("weight", &[&entries, units], &[(1, start), (0, Start::Drawn)]);
                units.within(self.size("weight", 1)[1])
            }
            "normalizer" | "layer_norm" | "rms_norm" => self.elementwise(),
            "feed_forward" => {
                let inner = Axis::prefix(self.rows("up_proj.")[0]);
                self.projection("gate_proj.", &inner, input, Start::Drawn);
                self.projection("up_proj.", &inner, input, Start::Drawn);
                self.back_to_input("down_proj.", &inner)
            }
            "attention" => self.attention(),
            "mamba" => self.mamba(),
            "mamba2" => {
                let (inner, heads, mixed) =
                    (self.size("norm.weight", 0), self.size("D", 0), self.size("conv1d.weight", 0));
                let selection = [0, 1].map(|side| mixed[side].saturating_sub(inner[side]) / 2);
                self.projection(
                    "in_proj.",
                    &Axis::blocks(&[inner, inner, selection, selection, heads]),
                    input,
                    Start::Zero,
                );
                state.columns = Some(Axis::blocks(&[inner, selection, selection]));
                self.convolution(state.columns.as_ref().expect("it has just been set"));
                ["dt_bias", "A_log", "D", "norm.weight"]
                    .into_iter()
                    .for_each(|name| self.corner(name, Start::Drawn));
                self.back_to_input("out_proj.", &Axis::prefix(inner[0]))
            }
            kind => {
                ensure!(
                    input.is_in_place(),
                    Unsupported,
                    "the inputs of a layer of the kind `{kind}` cannot be rearranged"
                );
                if kind == "conv2d" {
                    let [outputs, inputs] =
                        [0, 1].map(|dimension| Axis::prefix(self.size("weight", dimension)[0]));
                    let [taps, old] = self.size("weight", 2);
                    let kernel = Axis::centred(taps, old);
                    self.tensor("weight", &[&outputs, &inputs, &kernel, &kernel], &[(0, self.start)]);
                    self.tensor("bias", &[&outputs], &[(0, self.start)]);
                } else {
                    self.layer
                        .tensors
                        .iter()
                        .for_each(|&(name, _)| self.named(name, None, &[(0, Start::Drawn)]));
                }
                Axis::prefix(self.layer.width)
            }
        };
        Ok((units, state))
    }

    /// The new and the old length of one dimension of a tensor, or 0 where there is none.
    fn size(&self, name: &str, dimension: usize) -> [usize; 2] {
        let name = &*self.layer.weights.renamed(name);
        let new = self.layer.find(name).map(|parameter| &parameter.shape[..]);
        [new, self.old.shape(self.old_name, name)]
            .map(|shape| shape.and_then(|shape| shape.get(dimension)).map_or(0, |&length| length))
    }

    /// The same for the outputs of a projection. One whose weight is tied counts as it was.
    fn rows(&self, prefix: &str) -> [usize; 2] {
        let sizes = self.size(&format!("{prefix}weight"), self.layer.weights.transposed.into());
        if sizes[0] == 0 { [0, usize::MAX] } else { sizes }
    }

    fn columns(&self, prefix: &str) -> [usize; 2] {
        self.size(&format!("{prefix}weight"), (!self.layer.weights.transposed).into())
    }

    /// As [`GeneMoves::rearrange`], if the layer has this tensor. A unit that is new in no dimension of `starts` gets zeros.
    fn tensor(&mut self, name: &str, axes: &[&Axis], starts: &[(usize, Start)]) {
        self.named(&self.layer.weights.renamed(name), Some(axes), starts);
    }

    /// Keeps the leading corner of a tensor.
    fn corner(&mut self, name: &str, start: Start) {
        let name = self.layer.weights.renamed(name);
        let rank = self.layer.find(&name).map_or(0, |parameter| parameter.shape.len());
        self.named(&name, None, &Vec::from_iter((0..rank).map(|dimension| (dimension, start))));
    }

    fn named(&mut self, name: &str, axes: Option<&[&Axis]>, starts: &[(usize, Start)]) {
        let Some(parameter) = self.layer.find(name) else { return };
        let axes = match axes {
            Some(axes) => {
                Vec::from_iter(axes.iter().zip(&parameter.shape).map(|(axis, &length)| axis.resized(length)))
            }
            None => parameter.shape.iter().map(|&length| Axis::prefix(length)).collect(),
        };
        match self.old.find(self.old_name, name).filter(|(_, shape)| shape.len() == axes.len()) {
            Some(old) => self.genes.rearrange(parameter.genes.clone(), old, &axes, starts),
            None if name.contains("bias") => self.genes.fresh[parameter.genes.clone()].fill(0.0),
            None => {}
        }
    }

    fn projection(&mut self, prefix: &str, rows: &Axis, columns: &Axis, start: Start) {
        let is_transposed = self.layer.weights.transposed;
        let axes = if is_transposed { [columns, rows] } else { [rows, columns] };
        self.tensor(&format!("{prefix}weight"), &axes, &[(is_transposed.into(), start)]);
        self.tensor(&format!("{prefix}bias"), &[rows], &[(0, start)]);
    }

    /// The last projection of a layer that is as wide as its input.
    fn back_to_input(&mut self, prefix: &str, inner: &Axis) -> Axis {
        self.projection(prefix, self.input, inner, Start::Zero);
        self.input.within(self.rows(prefix)[1])
    }

    fn elementwise(&mut self) -> Axis {
        let layer = self.layer;
        layer
            .tensors
            .iter()
            .for_each(|&(name, _)| self.named(name, Some(&[self.input]), &[(0, Start::Drawn)]));
        let (name, first) = layer.tensors[0];
        let (parameter, old) =
            (&layer.parameters[first], self.old.shape(self.old_name, name).map_or(0, |shape| shape[0]));
        // New units that are zero lower the mean square, and the weight makes up for that.
        if let ("rms_norm", &Init::Constant(start)) = (layer.kind, &parameter.init)
            && (1..layer.width).contains(&old)
        {
            self.genes.scalings.push((
                parameter.genes.clone(),
                (old as f32 / layer.width as f32).sqrt(),
                1.0 - start,
            ));
        }
        self.input.within(old)
    }

    fn attention(&mut self) -> Axis {
        let (input, queries) = (self.input, self.columns("o_proj."));
        for prefix in ["q_proj.", "k_proj.", "v_proj."] {
            self.projection(prefix, &Axis::prefix(self.rows(prefix)[0]), input, Start::Drawn);
        }
        if let Some(all) = Some(self.rows("qkv_proj.")).filter(|rows| rows[0] > 0) {
            let keys = [0, 1].map(|side| all[side].saturating_sub(queries[side]) / 2);
            self.projection("qkv_proj.", &Axis::blocks(&[queries, keys, keys]), input, Start::Drawn);
        }
        ["q_norm.weight", "k_norm.weight", "v_norm.weight"]
            .into_iter()
            .for_each(|name| self.corner(name, Start::Drawn));
        self.back_to_input("o_proj.", &Axis::prefix(queries[0]))
    }

    fn mamba(&mut self) -> Axis {
        let (inner, state, rank) =
            (self.size("A_log", 0), self.size("A_log", 1), self.size("dt_proj.weight", 1));
        let channels = Axis::prefix(inner[0]);
        self.projection("in_proj.", &Axis::blocks(&[inner, inner]), self.input, Start::Drawn);
        self.convolution(&channels);
        self.projection("x_proj.", &Axis::blocks(&[rank, state, state]), &channels, Start::Zero);
        self.tensor("dt_proj.weight", &[&channels, &Axis::prefix(rank[0])], &[(0, Start::Drawn)]);
        ["dt_proj.bias", "A_log", "D"].into_iter().for_each(|name| self.corner(name, Start::Drawn));
        self.back_to_input("out_proj.", &channels)
    }

    /// The last tap meets the current step.
    fn convolution(&mut self, channels: &Axis) {
        let [taps, old] = self.size("conv1d.weight", 2);
        self.tensor(
            "conv1d.weight",
            &[channels, &Axis::prefix(1), &Axis::suffix(taps, old)],
            &[(0, Start::Drawn)],
        );
        self.tensor("conv1d.bias", &[channels], &[(0, Start::Drawn)]);
    }

    /// Each agent's table says how many outputs it had, and the new ones have no links.
    fn wiring(&mut self) -> Axis {
        let (name, index) = self.layer.tensors[0];
        let (parameter, (start, shape)) =
            (&self.layer.parameters[index], self.old.find(self.old_name, name).expect("it has matched"));
        let table = start..start + shape.iter().product::<usize>();
        let outputs =
            Wiring::from_table(&self.old.sample[table.clone()]).map_or(0, |wiring| wiring.outputs());
        self.genes.wirings.push(WiringMove {
            name: parameter.name.clone(),
            rules: parameter.wiring().expect("a topology layer has a wiring").clone(),
            tables: [table, parameter.genes.clone()],
            axes: [self.input.clone(), self.output.clone()],
        });
        self.output.within(outputs)
    }
}

/// Has a new linear layer pass on the units of `input` that `output` asks for. Returns those that it gives.
pub fn pass_on(
    layer: &NewLayer<'_>,
    genes: &mut GeneMoves,
    [input, output]: [&Axis; 2],
    start: Start,
) -> Axis {
    let places: std::collections::HashMap<_, _> =
        input.0.iter().enumerate().filter_map(|(place, unit)| Some(((*unit)?, place))).collect();
    let sources = Vec::from_iter(output.0.iter().map(|unit| places.get(unit.as_ref()?).copied()));
    for &(_, index) in &layer.tensors {
        let parameter = &layer.parameters[index];
        for (at, gene) in genes.fresh[parameter.genes.clone()].iter_mut().enumerate() {
            let (row, column) = match parameter.shape[..] {
                [_, rows] if layer.weights.transposed => (at % rows, Some(at / rows)),
                [_, columns] => (at / columns, Some(at % columns)),
                _ => (at, None),
            };
            if sources[row].is_some() || start == Start::Zero {
                *gene = f32::from(column.is_some() && column == sources[row]);
            }
        }
    }
    Axis(output.0.iter().zip(sources).map(|(&unit, source)| source.and(unit)).collect())
}

/// Has a new layer at the end of a new residual branch give zeros.
pub fn silence(layer: &NewLayer<'_>, genes: &mut GeneMoves) {
    let is_last = |name: &str| {
        ["out_proj", "o_proj", "down_proj"].iter().any(|part| name.contains(&*layer.weights.renamed(part)))
    };
    let has_last = layer.tensors.iter().any(|(name, _)| is_last(name));
    for &(_, index) in layer.tensors.iter().filter(|(name, _)| !has_last || is_last(name)) {
        let parameter = &layer.parameters[index];
        let values = &mut genes.fresh[parameter.genes.clone()];
        match parameter.wiring() {
            Some(rules) => {
                let mut wiring = rules.founder(Noise::new(0));
                wiring.edit_values(|_, _| 0.0);
                wiring.write_table(values);
            }
            None => values.fill(0.0),
        }
    }
}
