//! Convolution of an image.
//!
//! Values pass between layers as flat vectors, so the layer is told its image's shape and checks that against the
//! input's width. `output_shape` gives the shape for the next convolution. It keeps no state, unlike the convolution
//! over time in `mamba.rs`.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Image, Init, Result, Sliding, Value, element_count, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// PyTorch's `Conv2d` with a square kernel, followed by an activation. Its input and output are images laid
/// flat as `[channel, y, x]`, so a `Linear` can follow directly.
///
/// Tensors: `weight` `[outputs, channels, kernel, kernel]`, `bias` `[outputs]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conv2d {
    image: [usize; 3],
    kernel: usize,
    sliding: Sliding,
    outputs: usize,
    activation: Activation,
    weights: Weights,
}

impl Conv2d {
    /// A convolution of an image of shape `[channels, height, width]` to `outputs` channels, with a stride
    /// of 1 and no padding.
    pub fn new(image: [usize; 3], outputs: usize, kernel: usize) -> Self {
        let (sliding, activation, weights) = Default::default();
        Self { image, kernel, sliding, outputs, activation, weights }
    }

    /// Sets the distance between neighbouring windows.
    pub fn stride(self, stride: usize) -> Self {
        Self { sliding: self.sliding.stride([stride; 2]), ..self }
    }

    /// Sets the rows and columns of zeros around the image.
    pub fn padding(self, padding: usize) -> Self {
        Self { sliding: self.sliding.padding([padding; 2]), ..self }
    }

    /// Sets the distance between neighbouring taps.
    pub fn dilation(self, dilation: usize) -> Self {
        Self { sliding: self.sliding.dilation([dilation; 2]), ..self }
    }

    /// Sets the function applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The `[channels, height, width]` of the result, for the next convolution.
    pub fn output_shape(&self) -> [usize; 3] {
        let [height, width] =
            Image { shape: self.image, kernel: [self.kernel; 2], sliding: self.sliding }.output();
        [self.outputs, height, width]
    }
}

impl Layer for Conv2d {
    const KIND: &'static str = "conv2d";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let (image, width) = (self.image, input.width());
        ensure!(
            element_count(&image)? == width,
            Invalid,
            "an image of {image:?} is not the input's {width} numbers"
        );
        let (input, shape) =
            (scope.reshape(input, &image)?, [self.outputs, image[0], self.kernel, self.kernel]);
        let init = Init::fan_in(shape[1..].iter().fold(1, |taps, &size| size.saturating_mul(taps)));
        let weight = scope.parameter("weight", &shape, init.clone())?;
        let bias = scope.parameter("bias", &[self.outputs], init)?;
        let output = scope.conv2d(input, weight, Some(bias), self.sliding)?;
        scope.activate(output, self.activation)
    }
}
