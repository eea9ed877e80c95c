//! Compiles a kernel once for each instruction set.
//!
//! A kernel is generic over `Simd`, and `dispatch!` picks its copy at run time: on x86-64, that for AVX-512, AVX2 or
//! SSE2. Only code that is inlined into the macro's body gets the wider instructions, which is why kernels are
//! `#[inline(always)]`.

/// Whether `S` is SSE2. So few processors need it that a kernel gives it only the general one of its variants, which
/// shortens the build.
pub const fn is_baseline<S: fearless_simd::Simd>() -> bool {
    cfg!(target_arch = "x86_64") && size_of::<S::f32s>() <= 16
}

/// Evaluates `$body` with the widest instruction set that `$level` has, as `fearless_simd::dispatch!` does.
///
/// This one leaves out SSE4.2, which few processors need and which would be a quarter of the crate's code.
#[cfg(target_arch = "x86_64")]
macro_rules! dispatch {
    ($level:expr, $simd:pat => $body:expr) => {
        match $level {
            fearless_simd::Level::Avx512(token) => dispatch!(@with token, $simd => $body),
            fearless_simd::Level::Avx2(token) => dispatch!(@with token, $simd => $body),
            older => {
                let token = older.as_sse2().expect("every x86-64 processor has SSE2");
                dispatch!(@with token, $simd => $body)
            }
        }
    };
    (@with $token:ident, $simd:pat => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize(
            $token,
            #[inline(always)]
            || $body,
        )
    }};
}

#[cfg(target_arch = "x86_64")]
pub(crate) use dispatch;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) use fearless_simd::dispatch;
