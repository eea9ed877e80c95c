//! Convolution of an image.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Image, Init, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// PyTorch's `Conv2d` with a square kernel, followed by an activation. Its input and output are images laid
/// flat as `[channel, y, x]`, so a `Linear` can follow directly.
///
/// Tensors: `weight` `[outputs, channels, kernel, kernel]`, `bias` `[outputs]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conv2d {
    image: Image,
    outputs: usize,
    activation: Activation,
    weights: Weights,
}

impl Conv2d {
    /// A convolution of an image of shape `[channels, height, width]` to `outputs` channels, with a stride
    /// of 1 and no padding.
    pub fn new(image: [usize; 3], outputs: usize, kernel: usize) -> Self {
        let image = Image::new(image, kernel);
        Self { image, outputs, activation: Activation::Identity, weights: Weights::default() }
    }

    /// Sets the distance between neighbouring windows.
    pub fn stride(self, stride: usize) -> Self {
        Self { image: self.image.stride(stride), ..self }
    }

    /// Sets the rows and columns of zeros around the image.
    pub fn padding(self, padding: usize) -> Self {
        Self { image: self.image.padding(padding), ..self }
    }

    /// Sets the function applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The `[channels, height, width]` of the result, for the next convolution.
    pub fn output_shape(&self) -> [usize; 3] {
        let [height, width] = self.image.output();
        [self.outputs, height, width]
    }
}

impl Layer for Conv2d {
    const KIND: &'static str = "conv2d";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let shape = [self.outputs, self.image.shape[0], self.image.kernel, self.image.kernel];
        let init = Init::fan_in(shape[1..].iter().fold(1, |taps, &size| size.saturating_mul(taps)));
        let weight = scope.parameter("weight", &shape, init.clone())?;
        let bias = scope.parameter("bias", &[self.outputs], init)?;
        let output = scope.convolve_image(input, self.image, weight, Some(bias))?;
        scope.activate(output, self.activation)
    }
}
