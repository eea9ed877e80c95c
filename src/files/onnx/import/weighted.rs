//! Nodes with weights: products, convolutions, norms, and GRU and LSTM.

use ndarray::{Axis, Ix2};
use neurula_tensor::{Result, Tensor, ensure};

use super::{
    Import, tensor,
    transforms::Transform,
    values::{Array, Signal, Value, broadcast, unsupported},
};
use crate::{files::onnx::messages::Node, layers::Conv2d};

/// Where ONNX has each of PyTorch's gates.
const GRU_GATES: [usize; 3] = [1, 0, 2];
const LSTM_GATES: [usize; 4] = [0, 2, 3, 1];

impl Import<'_, '_> {
    /// An input that has a number for each of a row's, if the node has it.
    pub(super) fn features(&mut self, node: &Node, number: usize, x: &Signal) -> Result<Option<Vec<f32>>> {
        let Some(values) = Self::has_input(node, number).then(|| self.constant(node, number)).transpose()?
        else {
            return Ok(None);
        };
        ensure!(
            broadcast(&x.shape, values.shape())? == x.shape && !values.is_empty(),
            Unsupported,
            "its input {number} has another shape"
        );
        self.spend(&[x.width])?;
        x.per_feature(&values).map(Some)
    }

    pub(super) fn linear(&mut self, node: &Node, x: Signal) -> Result<Signal> {
        x.require_row(-1)?;
        ensure!(node.integer("transA", 0) == 0, Unsupported, "it transposes its input");
        let stored = self.constant(node, 1)?;
        let stored =
            stored.view().into_dimensionality::<Ix2>().map_err(|_| unsupported("its weight is no matrix"))?;
        let weight = if node.integer("transB", 0) == 0 { stored.reversed_axes() } else { stored };
        let (outputs, inputs) = weight.dim();
        ensure!(
            inputs == x.width && outputs > 0,
            Format,
            "its weight is for {inputs} inputs, and it gets {}",
            x.width
        );
        let mut y = Signal {
            width: outputs,
            shape: [&x.shape[..x.shape.len() - 1], &[outputs]].concat(),
            ..x.clone()
        };
        let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
        let bias = self
            .features(node, 2, &y)?
            .map(|bias| Tensor::new(&[outputs], &Vec::from_iter(bias.iter().map(|own| own * beta))));
        let weight =
            Tensor::new(&[outputs, inputs], &Vec::from_iter(weight.iter().map(|&own| own as f32 * alpha)))?;
        y.last = self.then(x, node, Transform::Linear(weight, bias.transpose()?))?.last;
        Ok(y)
    }

    pub(super) fn convolution(&mut self, node: &Node, x: Signal) -> Result<Signal> {
        let weight = self.constant(node, 1)?;
        let (&[batch, channels, height, width], &[outputs, read, kernel, across]) =
            (&x.shape[..], weight.shape())
        else {
            return Err(unsupported("only a convolution of images is supported"));
        };
        let is_plain = node.integer("group", 1) == 1
            && (node.has_usual("auto_pad", "NOTSET") || node.has_usual("auto_pad", "VALID"));
        ensure!(is_plain, Unsupported, "it has groups, or an `auto_pad`");
        ensure!(kernel == across, Unsupported, "its kernel is not square");
        ensure!(
            read == channels && channels * height * width == x.width,
            Format,
            "its weight is for other images"
        );
        let setting = |name: &str, default: i64| {
            let all = node.attribute(name).map_or(&[][..], |attribute| &attribute.ints);
            let first = all.first().copied().unwrap_or(default);
            let first = usize::try_from(first).ok().filter(|_| all.iter().all(|&own| own == first));
            first.ok_or_else(|| unsupported(format!("its `{name}` must be the same on all sides")))
        };
        let layer = Conv2d::new([channels, height, width], outputs, kernel).stride(setting("strides", 1)?);
        let layer = layer.padding(setting("pads", 0)?).dilation(setting("dilations", 1)?);
        let (image, zeros) = (layer.output_shape(), || Ok(Array::zeros(vec![outputs]).into()));
        ensure!(!image.contains(&0), Format, "its kernel does not fit its image");
        self.spend(&image)?;
        let bias = if Self::has_input(node, 2) { self.constant(node, 2) } else { zeros() }?;
        let y = self.then(x, node, Transform::Conv(layer, [tensor(weight.view())?, tensor(bias.view())?]))?;
        Ok(Signal { shape: [&[batch][..], &image].concat(), width: image.iter().product(), ..y })
    }

    pub(super) fn norm(&mut self, node: &Node, mut x: Signal) -> Result<Signal> {
        let first = super::values::axis(node.integer("axis", -1), x.shape.len())?;
        ensure!(
            x.shape[first..].iter().product::<usize>() == x.width,
            Unsupported,
            "it is not over a whole row"
        );
        let (weight, bias) = (self.features(node, 1, &x)?, self.features(node, 2, &x)?);
        let center = (node.op_type == "LayerNormalization").then_some(Transform::Center);
        let rest = [
            Some(Transform::Rms(node.float("epsilon", 1e-5))),
            weight.map(Transform::Scale),
            bias.map(Transform::Shift),
        ];
        for transform in [center].into_iter().chain(rest).flatten() {
            x = self.then(x, node, transform)?;
        }
        Ok(x)
    }

    /// Its statistics are fixed, so it shifts and scales each channel.
    pub(super) fn batch_norm(&mut self, node: &Node, x: Signal) -> Result<Signal> {
        ensure!(
            node.integer("training_mode", 0) == 0 && node.output.len() == 1,
            Unsupported,
            "it is training; export it after `eval()`"
        );
        let (channels, epsilon) =
            (x.shape.get(1).copied().unwrap_or(0), f64::from(node.float("epsilon", 1e-5)));
        let arrays = (1..=4).map(|number| self.constant(node, number)).collect::<Result<Vec<_>>>()?;
        let fits = x.lead() <= 1 && x.shape[1..].iter().product::<usize>() == x.width;
        ensure!(
            fits && arrays.iter().all(|own| own.shape() == [channels]),
            Unsupported,
            "it is not over the channels of a row"
        );
        self.spend(&[x.width])?;
        let [weight, bias, mean, variance] = [0, 1, 2, 3].map(|number| &*arrays[number]);
        let spread = |values: Array| {
            values.iter().flat_map(|&own| std::iter::repeat_n(own as f32, x.width / channels)).collect()
        };
        let scale = weight / variance.mapv(|variance| (variance + epsilon).sqrt());
        let transforms = [
            Transform::Shift(spread(-mean)),
            Transform::Scale(spread(scale)),
            Transform::Shift(spread(bias.clone())),
        ];
        transforms.into_iter().try_fold(x, |x, transform| self.then(x, node, transform))
    }

    /// Its outputs at all steps, and at the last.
    pub(super) fn recurrent(&mut self, node: &Node) -> Result<Vec<Value>> {
        let (x, is_lstm) = (self.signal(node, 0)?, node.op_type == "LSTM");
        let mut states = Vec::new();
        for number in [5, 6].into_iter().filter(|&number| Self::has_input(node, number)) {
            match self.value(node, number)? {
                Value::State(name) => states.push(name),
                _ if self.constant(node, number)?.iter().all(|&own| own == 0.0) => {}
                _ => return Err(unsupported("its first state is not zeros")),
            }
        }
        ensure!(node.has_usual("direction", "forward"), Unsupported, "it looks at later steps");
        ensure!(
            is_lstm || node.integer("linear_before_reset", 0) == 1,
            Unsupported,
            "it needs `linear_before_reset`, as PyTorch's has"
        );
        let is_plain = ["activations", "clip"].iter().all(|name| node.attribute(name).is_none())
            && ["input_forget", "layout"].iter().all(|name| node.integer(name, 0) == 0)
            && [4, 7].iter().all(|&number| !Self::has_input(node, number));
        ensure!(
            is_plain,
            Unsupported,
            "it has lengths, peepholes, clipping, a layout or activations of its own"
        );
        let &[steps, batch, _] = &x.shape[..] else {
            return Err(unsupported("its input is not [step, batch, feature]"));
        };
        x.require_row(2)?;
        let time = x.row_dimensions()?.contains(&0).then(|| x.rows[0]);
        ensure!(
            *self.time.get_or_insert(time) == time,
            Unsupported,
            "it steps along another dimension than an earlier node"
        );

        let (order, input_weight, hidden_weight) = (
            if is_lstm { &LSTM_GATES[..] } else { &GRU_GATES },
            self.constant(node, 1)?,
            self.constant(node, 2)?,
        );
        let hidden = hidden_weight.shape().last().copied().unwrap_or(0);
        let rows = order.len() * hidden;
        let fits = hidden > 0
            && input_weight.shape() == [1, rows, x.width]
            && hidden_weight.shape() == [1, rows, hidden];
        ensure!(fits, Format, "its weights have the wrong shapes");
        let biases = if Self::has_input(node, 3) {
            self.constant(node, 3)?
        } else {
            Array::zeros(vec![1, 2 * rows]).into()
        };
        ensure!(biases.shape() == [1, 2 * rows], Format, "its biases have the wrong shape");
        let reordered = |array: &Array, start: usize| {
            let places = Vec::from_iter(
                order.iter().flat_map(|gate| (0..hidden).map(move |unit| start + gate * hidden + unit)),
            );
            tensor(array.index_axis(Axis(0), 0).select(Axis(0), &places).view())
        };
        let tensors = [
            reordered(&input_weight, 0)?,
            reordered(&hidden_weight, 0)?,
            reordered(&biases, 0)?,
            reordered(&biases, rows)?,
        ];
        let y = self.then(x, node, Transform::Recurrent { is_lstm, hidden, tensors })?;

        self.notes.extend(states.iter().map(|name| {
            (y.last, format!("the input `{name}` is each agent's state, which starts as zeros"))
        }));
        if time.is_none() && states.is_empty() {
            self.notes.push((
                y.last,
                "the graph takes one step from a clean state, and an agent keeps its state between steps"
                    .into(),
            ));
        }
        let all = Signal { shape: vec![steps, 1, batch, hidden], width: hidden, ..y };
        let last = self.last_step(all.clone(), 0, Some(steps - 1))?.reshaped(vec![1, batch, hidden])?;
        Ok(vec![Value::Signal(all), Value::Signal(last)])
    }
}
