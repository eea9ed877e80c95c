//! The operations that remember earlier steps. What each keeps is a state of the graph, which is zeros at the first step.

use std::f32::consts::TAU;

use neurula_tensor::{
    Error, Heads, Operation, Plasticity, Result, Rotation, RotationInternals, Step, UNBOUNDED, ensure,
};

use super::{
    Export,
    writer::{Name, Setting},
};

/// Added to the score of a step that has not happened.
const MASKED: f32 = 1e30;

impl Export<'_> {
    pub(super) fn remember(&mut self, step: &Step, inputs: &[&str], tensors: &[&str]) -> Result<Name> {
        ensure!(
            step.parts == 1,
            Unsupported,
            "its `{}` of several rows cannot be exported to ONNX",
            step.operation.name()
        );
        let (out, width) = (&self.out, step.output.width);
        Ok(match step.operation {
            Operation::ReadState => {
                let state = out.state(width);
                self.recurrences.extend(step.state.map(|index| (index, state.clone())));
                state
            }
            Operation::WriteState => {
                out.keep(&self.recurrences[&step.state.expect("it keeps a state")], inputs[0]);
                inputs[0].into()
            }
            Operation::Position { .. } => {
                let steps = out.state(1);
                out.keep(&steps, &out.by("Add", &steps, 1.0));
                steps
            }
            Operation::Rope(ref rotation) => self.rotate(inputs, rotation, width),
            Operation::Attention { heads, causal: true, window } if window < UNBOUNDED => {
                self.attend(inputs, heads, window)
            }
            Operation::Attention { .. } => {
                let cause =
                    "ONNX has states of a fixed size, so attention must be causal and have a `window`";
                return Err(Error::Unsupported(cause.into()));
            }
            Operation::Convolution => {
                let taps = self.parameter_length(step, 0) / width;
                let recent = out.rows(&self.recent(inputs[0], width, taps), &[taps, width]);
                let recent = out.node("Transpose", &[&recent], &[("perm", Setting::Integers(&[0, 2, 1]))], 1);
                let sums = out.reduce("ReduceSum", &out.multiply(&recent, &out.rows(tensors[0], &[taps])), 3);
                tensors.get(1).iter().fold(out.rows(&sums, &[width]), |sums, bias| out.add(&sums, bias))
            }
            Operation::Scan => self.scan(step, inputs, tensors, 1),
            Operation::HeadScan { groups } => self.scan(step, inputs, tensors, groups),
            Operation::Plastic(plasticity) => self.plastic(step, inputs[0], tensors, plasticity),
            _ => unreachable!("the other operations keep nothing"),
        })
    }

    /// The values of `x` at this many `steps` side by side, oldest first and with the present last.
    fn recent(&self, x: &str, width: usize, steps: usize) -> Name {
        if steps == 1 {
            return x.into();
        }
        let (out, kept) = (&self.out, (steps - 1) * width);
        let earlier = out.state(kept);
        let all = out.concat(&[&*earlier, x]);
        out.keep(&earlier, &out.slice(&all, width, kept));
        all
    }

    /// The state has the angles themselves, within one turn. A count of steps times a frequency would grow coarse in f32.
    fn rotate(&mut self, inputs: &[&str], rotation: &Rotation, width: usize) -> Name {
        let (frequencies, head, amplitude) = rotation.parts();
        let (out, half) = (&self.out, frequencies.len());
        let frequencies = out.floats(&Vec::from_iter(frequencies.iter().map(|&own| own as f32)));
        let angles = match (inputs.get(1), self.angles.iter().find(|(own, _)| own == rotation)) {
            (Some(position), _) => out.multiply(position, &frequencies),
            (None, Some((_, angles))) => angles.clone(),
            (None, None) => {
                let angles = out.state(half);
                let (next, turn) = (out.add(&angles, &frequencies), out.scalar(TAU));
                out.keep(&angles, &out.apply_with("Mod", &[&next, &turn], "fmod", 1));
                self.angles.push((rotation.clone(), angles.clone()));
                angles
            }
        };
        let [sin, cos] = ["Sin", "Cos"]
            .map(|own| out.rows(&out.by("Mul", &out.apply(own, &[&angles]), amplitude), &[1, half]));
        let heads = out.rows(inputs[0], &[width / head, head]);
        let [first, second] = [0, half].map(|start| out.slice(&heads, start, half));
        let mut parts = vec![
            out.apply("Sub", &[&out.multiply(&first, &cos), &out.multiply(&second, &sin)]),
            out.add(&out.multiply(&second, &cos), &out.multiply(&first, &sin)),
        ];
        parts.extend((2 * half < head).then(|| out.slice(&heads, 2 * half, head - 2 * half)));
        out.rows(&out.concat(&parts), &[width])
    }

    fn attend(&self, inputs: &[&str], heads: Heads, window: usize) -> Name {
        let (out, Heads { queries, keys, size, scale, cap }) = (&self.out, heads);
        let cache = |x: &str, order: &[usize]| {
            let steps = out.rows(&self.recent(x, heads.key_width(), window), &[window, keys, size]);
            out.node("Transpose", &[&steps], &[("perm", Setting::Integers(order))], 1)
        };
        let grouped = out.rows(inputs[0], &[keys, queries / keys, size]);
        let scores =
            out.by("Mul", &out.apply("MatMul", &[&grouped, &cache(inputs[1], &[0, 2, 3, 1])]), scale);
        let scores = cap.iter().fold(scores, |scores, &cap| {
            out.by("Mul", &out.apply("Tanh", &[&out.by("Div", &scores, cap)]), cap)
        });
        let values = cache(inputs[2], &[0, 2, 1, 3]);
        let has_happened = self.recent(&out.by("Add", &out.zeros(), 1.0), 1, window);
        let mask = out.rows(&out.by("Mul", &out.by("Sub", &has_happened, 1.0), MASKED), &[1, 1, window]);
        let shares = out.apply("Softmax", &[&out.add(&scores, &mask)]);
        out.rows(&out.apply("MatMul", &[&shares, &values]), &[queries * size])
    }

    /// Its values are `[batch, group, head, channel, state]`. In Mamba's own scan, each channel is a head.
    fn scan(&self, step: &Step, inputs: &[&str], tensors: &[&str], groups: usize) -> Name {
        let (out, width, size) = (&self.out, step.output.width, step.inputs[2].width / groups);
        let heads = self.parameter_length(step, 1);
        let (per_group, channels, rates) =
            (heads / groups, width / heads, self.parameter_length(step, 0) / heads);
        let x = out.rows(inputs[0], &[groups, per_group, channels, 1]);
        let [delta, skip] = [inputs[1], tensors[1]].map(|own| out.rows(own, &[groups, per_group, 1, 1]));
        let [b, c] = [inputs[2], inputs[3]].map(|own| out.rows(own, &[groups, 1, 1, size]));
        let rate =
            out.apply("Neg", &[&out.apply("Exp", &[&out.rows(tensors[0], &[groups, per_group, 1, rates])])]);
        let (state, decay) = (out.state(width * size), out.apply("Exp", &[&out.multiply(&delta, &rate)]));
        let kept = out.multiply(&decay, &out.rows(&state, &[groups, per_group, channels, size]));
        let next = out.add(&kept, &out.multiply(&out.multiply(&delta, &x), &b));
        out.keep(&state, &out.rows(&next, &[width * size]));
        out.rows(
            &out.add(&out.reduce("ReduceSum", &out.multiply(&next, &c), 5), &out.multiply(&skip, &x)),
            &[width],
        )
    }

    /// The state is what the weights have gained since birth.
    fn plastic(&self, step: &Step, x: &str, tensors: &[&str], plasticity: Plasticity) -> Name {
        let (out, Plasticity { activation, has_bias, gate, limit }) = (&self.out, plasticity);
        let (outputs, columns) = (step.output.width, step.inputs[0].width + usize::from(has_bias));
        let pre = if has_bias { out.concat(&[x, &out.by("Add", &out.zeros(), 1.0)]) } else { x.into() };
        let (pre, learned) = (out.rows(&pre, &[1, columns]), out.state(outputs * columns));
        let weights = out.add(&out.rows(&learned, &[outputs, columns]), tensors[0]);
        let post = out.activate(&out.reduce("ReduceSum", &out.multiply(&weights, &pre), 3), activation);
        let (flat, rules) =
            (out.rows(&post, &[outputs]), out.rows(tensors[1], &[Plasticity::TERMS * columns]));
        let [rate, a, b, c, d] = std::array::from_fn(|term| out.slice(&rules, term * columns, columns));
        let with_pre = out.multiply(&out.add(&out.multiply(&a, &post), &b), &pre);
        let change = out.multiply(&rate, &out.add(&with_pre, &out.add(&out.multiply(&c, &post), &d)));
        let change = gate.iter().fold(change, |change, &gate| {
            out.multiply(&change, &out.rows(&out.slice(&flat, gate, 1), &[1, 1]))
        });
        let gained = out.apply("Sub", &[&out.clip(&out.add(&weights, &change), -limit, limit), tensors[0]]);
        out.keep(&learned, &out.rows(&gained, &[outputs * columns]));
        flat
    }
}
