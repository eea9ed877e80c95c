//! The exponential and the activations, on vectors. NaN stays NaN throughout.
//!
//! Each is built from polynomials over a reduced or clamped range, with no call to the scalar maths library. The tests
//! hold `exp`, `tanh` and the activations to their stated errors on each instruction set that the processor has. The
//! logarithm and the sine are for the normal numbers of `noise.rs`.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, TAU};

use fearless_simd::prelude::*;
use neurula_tensor::Activation;

use super::vector::{LANES, Vector, load, splat, store};

/// Keeps a NaN. On x86 `min` and `max` return their second operand then; elsewhere they may drop it.
#[inline(always)]
pub fn clamp<S: Simd>(x: Vector<S>, bound: f32) -> Vector<S> {
    if cfg!(target_arch = "x86_64") {
        return splat(x.simd, bound).min(splat(x.simd, -bound).max(x));
    }
    x.abs().simd_gt(bound).select(splat(x.simd, bound).copysign(x), x)
}

/// Coefficients run from the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Vector<S>, coefficients: [f32; N]) -> Vector<S> {
    let mut sum = splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `(2ⁿ, q)` with `exp(x) = 2ⁿ·(1 + q)`, for `|x| ≤ 88`.
#[inline(always)]
fn exp_parts<S: Simd>(x: Vector<S>) -> (Vector<S>, Vector<S>) {
    /// Adding this rounds to a whole number and leaves it, with the exponent's bias, in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// ln 2 in two parts; the first times any `n` here is exact.
    const SPLIT: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-SPLIT[1], n.mul_add(-SPLIT[0], x));
    let series = polynomial(r, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0]);
    (Vector::from_bits(rounded.to_bits() << 23), series * r)
}

/// Within a relative 3e-7 from -87 to 88. It is 0 below -88, and stays finite above 88.
#[inline(always)]
pub fn exp<S: Simd>(x: Vector<S>) -> Vector<S> {
    let (power, q) = exp_parts(clamp(x, 88.0));
    power.mul_add(q, power)
}

/// `ln((1 + s) / (1 - s))`, for `|s| ≤ 1/3`.
#[inline(always)]
fn twice_atanh<S: Simd>(s: Vector<S>) -> Vector<S> {
    polynomial(s * s, [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]) * s
}

/// The logarithm of a positive, normal number.
#[inline(always)]
pub fn ln<S: Simd>(x: Vector<S>) -> Vector<S> {
    // Split off a power of two so that the rest is between 1/√2 and √2.
    let power = (x.to_bits() - FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
    let rest = Vector::from_bits(x.to_bits() - (power << 23).cast_unsigned());
    power.to_float::<Vector<S>>().mul_add(LN_2, twice_atanh((rest - 1.0) / (rest + 1.0)))
}

/// The sine of at most a quarter of a turn either way.
#[inline(always)]
pub fn sin_turns<S: Simd>(turns: Vector<S>) -> Vector<S> {
    let x = turns * TAU;
    polynomial(x * x, [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0]) * x
}

/// A minimax ratio of polynomials, within a relative 4e-7.
#[inline(always)]
pub fn tanh<S: Simd>(x: Vector<S>) -> Vector<S> {
    let x = clamp(x, 9.0);
    let above = polynomial(x * x, [1.341_982_8e-8, 2.066_126_8e-5, 3.498_996_4e-3, 0.133_839_8, 1.0]);
    let below = polynomial(x * x, [7.804_732e-7, 3.291_038_7e-4, 2.589_020_7e-2, 0.467_173, 1.0]);
    clamp(above * x / below, 1.0)
}

/// `scale · sigmoid(x)`. It is 0 where `exp` stops growing, or a huge `scale` would show through.
#[inline(always)]
pub fn gate<S: Simd>(scale: Vector<S>, x: Vector<S>) -> Vector<S> {
    x.simd_lt(-88.0).select(splat(x.simd, 0.0), scale / (exp(-x) + 1.0))
}

#[inline(always)]
pub fn relu<S: Simd>(x: Vector<S>) -> Vector<S> {
    x.simd_lt(0.0).select(splat(x.simd, 0.0), x)
}

/// Uses `ln(1 + e) = 2·atanh(e / (2 + e))`, whose series converges fast for `e ≤ 1`.
#[inline(always)]
pub fn softplus<S: Simd>(x: Vector<S>) -> Vector<S> {
    let e = exp(-x.abs());
    twice_atanh(e / (e + 2.0)) + relu(x)
}

#[inline(always)]
fn elu<S: Simd>(x: Vector<S>) -> Vector<S> {
    let (power, q) = exp_parts(clamp(x, 80.0));
    x.simd_lt(0.0).select(power.mul_add(q, power - 1.0), x)
}

/// The normal tail is formula 7.1.26 of Abramowitz and Stegun, within 1e-7.
#[inline(always)]
fn gelu<S: Simd>(x: Vector<S>) -> Vector<S> {
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = splat(x.simd, 1.0) / z.mul_add(0.327_591_1, 1.0);
    let series = polynomial(t, [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6]);
    let tail = series * t * exp(-z * z) * 0.5;
    x * x.simd_lt(0.0).select(tail, -tail + 1.0)
}

/// Applies `activation` in place, within 1e-6 of the larger of the result and 1.
#[inline(always)]
pub fn activate<S: Simd>(simd: S, activation: Activation, values: &mut [f32]) {
    macro_rules! each {
        ($x:ident => $result:expr) => {
            for start in (0..values.len()).step_by(LANES) {
                let $x = load(simd, values, start);
                store($result, values, start);
            }
        };
    }
    match activation {
        Activation::Identity => {}
        Activation::Relu => each!(x => relu(x)),
        Activation::Tanh => each!(x => tanh(x)),
        Activation::Sigmoid => each!(x => gate(splat(simd, 1.0), x)),
        Activation::Silu => each!(x => gate(x, x)),
        Activation::Gelu => each!(x => gelu(x)),
        Activation::GeluTanh => {
            const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            each!(x => gate(x, (x * x).mul_add(0.044715 * SLOPE, SLOPE) * x))
        }
        Activation::Softplus => each!(x => softplus(x)),
        Activation::Elu => each!(x => elu(x)),
        _ => unreachable!("every activation has a kernel"),
    }
}

#[cfg(test)]
mod tests {
    use neurula_tensor::reference;

    use super::*;
    use crate::{Cpu, simd::dispatch::dispatch};

    #[test]
    fn exp_keeps_its_stated_error() {
        for cpu in Cpu::instruction_sets() {
            for x in (-87_000..88_000).map(|i| i as f32 * 1e-3) {
                let actual = dispatch!(cpu.level, simd => exp(splat(simd, x))[0]);
                assert!((f64::from(actual) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{cpu:?} at {x}");
            }
            assert_eq!(dispatch!(cpu.level, simd => exp(splat(simd, f32::NEG_INFINITY))[0]), 0.0);
        }
    }

    #[test]
    fn tanh_keeps_its_stated_error_and_its_range() {
        for cpu in Cpu::instruction_sets() {
            for x in (1..120_000).map(|i| i as f32 * 1e-4).chain([1e-30, f32::INFINITY]) {
                let actual = f64::from(dispatch!(cpu.level, simd => tanh(splat(simd, x))[0]));
                assert!(actual <= 1.0 && (actual / f64::from(x).tanh() - 1.0).abs() < 4e-7, "{cpu:?} at {x}");
            }
        }
    }

    #[test]
    fn activations_keep_their_stated_error_and_pass_nan_on() {
        let inputs: Vec<f32> =
            (-30_000..30_000).map(|i| i as f32 * 1e-3).chain([-3e38, -1e30, 1e30, 3e38, 1e-20]).collect();
        for cpu in Cpu::instruction_sets() {
            for &activation in Activation::ALL {
                let mut values = [&inputs[..], &[f32::NAN]].concat();
                dispatch!(cpu.level, simd => activate(simd, activation, &mut values));
                assert!(values.pop().unwrap().is_nan(), "{cpu:?} {activation:?}");
                for (&x, actual) in inputs.iter().zip(values) {
                    let expected = reference::activate(activation, x.into());
                    let error = (f64::from(actual) - expected).abs() / expected.abs().max(1.0);
                    assert!(error < 1e-6, "{cpu:?} {activation:?} at {x}: {actual} for {expected}");
                }
            }
        }
    }
}
