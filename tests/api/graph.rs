//! The graph by itself, against PyTorch and ndarray.

use neurula::{
    Checkpoint, Result, Tensor,
    graph::{Compiled, Computation, Norm, Product, Sliding, Value},
    ndarray::{Array, Array2, ArrayD, Axis, array, concatenate, s, stack},
    prelude::*,
};

use crate::support::*;

fn compile(graph: &Computation, outputs: &[Value], backend: Backend) -> Compiled {
    graph.compile(outputs, &Hardware::default(), ExecConfig::pinned(backend)).unwrap()
}

#[test]
fn float_operations_match_pytorch() -> Result<()> {
    let file = Checkpoint::open(fixture("graph.safetensors"))?;
    let (mut g, tensor) = (Computation::new(), |name| file.tensor(name).unwrap());
    let (x, positions) = (g.input(&[2, 3, 7, 8])?, g.integer_input(&[3])?);
    let (kernel, weight) = (g.tensor(tensor("kernel"))?, g.tensor(tensor("weight"))?);
    let first = g.reshape(x.narrow(0, 0, 1)?, &[3, 7, 8])?;
    let (gelu, constant, tanh) = (g.activate(x, Gelu)?, g.constant(weight)?, g.activate(x, Tanh)?);
    let (silu, half) = (g.activate(constant, Silu)?, g.scale(tanh, 0.5)?);
    let product = g.multiply(gelu, silu)?;
    let sliding = Sliding::default().stride([2, 1]).padding([1, 2]).dilation([3, 2]);
    let rotation = Rope::new(100.0).factors(&[1.0, 2.0, 4.0, 8.0]).rotation(8)?;
    let outputs = [
        ("conv2d", g.conv2d(x, kernel, None, sliding)?),
        ("matmul", g.matmul(x, first.permute(&[0, 2, 1])?)?),
        ("layer_norm", g.norm(x, Norm::layer(0.01).weight(weight).bias(weight))?),
        ("rms_norm", g.norm(x, Norm::rms(0.01).weight(weight))?),
        ("softmax", g.softmax(x)?),
        ("rope", g.rope_at(first, positions, &rotation)?),
        ("elements", g.add(product, half)?),
    ];
    let given = ArrayD::from_shape_vec(x.shape(), tensor("x").to_vec()).unwrap();
    for backend in backends() {
        let mut compiled = compile(&g, &outputs.map(|(_, value)| value), backend);
        let results = compiled.run(&[(positions, &array![5i64, -2, 1000]), (x, &given)])?;
        assert_eq!(compiled.backend(), backend);
        for (name, value) in outputs {
            let (expected, actual) = (tensor(name), results.floats(value)?);
            assert_eq!(actual.shape(), expected.shape(), "{name}");
            assert_close(
                &bytemuck::pod_collect_to_vec(expected.bytes()),
                actual.as_slice().unwrap(),
                (name, backend),
            );
        }
    }
    Ok(())
}

#[test]
fn integer_operations_match_ndarray_exactly() -> Result<()> {
    let a = Array::from_shape_fn((2, 3, 4), |(i, j, k)| (i * 1000 + j * 37 + k) as i32 - 600);
    let (mut padded, mut pasted) = (Array::zeros((3, 5, 4)), a.clone());
    padded.slice_mut(s![1.., ..3, ..]).assign(&a);
    pasted.slice_mut(s![1.., 1.., ..2]).assign(&a.slice(s![..1, ..2, 2..]));

    let mut g = Computation::new();
    let (x, ids) = (g.integer_input(&[2, 3, 4])?, g.integer_input(&[3])?);
    let (margins, squares) = ([[1, 0], [0, 2], [0, 0]], g.multiply(x, x)?);
    let (framed, scaled) = (g.pad(x, &margins)?, g.scale(x, -3.0)?);
    let cases = [
        (g.add(squares, scaled)?, (&a * &a - &a * 3).into_dyn()),
        (g.contiguous(x.permute(&[2, 0, 1])?)?, a.clone().permuted_axes([2, 0, 1]).into_dyn()),
        (
            g.reshape(x.permute(&[1, 0, 2])?, &[3, 8])?,
            a.view().permuted_axes([1, 0, 2]).to_shape((3, 8)).unwrap().to_owned().into_dyn(),
        ),
        (x.view(1, &[2, 2], &[12, 2])?, a.slice(s![.., 0, 1..;2]).to_owned().into_dyn()),
        (framed, padded.into_dyn()),
        (framed.unpad(&margins)?, a.clone().into_dyn()),
        (g.copy(x.unpad(&[[0, 1], [0, 1], [2, 0]])?, x, &[1, 1, 0])?, pasted.into_dyn()),
        (g.concat_along(1, &[x, squares])?, concatenate![Axis(1), a, &a * &a].into_dyn()),
        (g.stack(3, &[x, squares])?, stack![Axis(3), a, &a * &a].into_dyn()),
        (g.select(ids, x)?, a.select(Axis(0), &[1, 1, 0]).into_dyn()),
    ];
    for backend in backends() {
        let results = compile(&g, &cases.each_ref().map(|case| case.0), backend)
            .run(&[(x, &a), (ids, &array![1u32, 1, 0])])?;
        for (index, (value, expected)) in cases.iter().enumerate() {
            assert_eq!(&results.integers(*value)?, expected, "case {index} on {backend}");
        }
    }
    Ok(())
}

#[test]
fn shapes_are_checked_as_the_graph_is_built() -> Result<()> {
    let mut g = Computation::new();
    let (x, y, ids) = (g.input(&[2, 3])?, g.input(&[2, 4])?, g.integer_input(&[2])?);
    let packed = g.tensor(&Tensor::new(&[2, 32], &[1.0; 64])?.to_dtype(DType::Q8_0)?)?;
    let cases = [
        (g.add(x, y), "[2, 4], expected [2, 3]"),
        (g.add(x, ids), "do not mix"),
        (g.matmul(x, y), "[2, 3] and [2, 4]"),
        (g.reshape(x, &[5]), "[2, 3] cannot become [5]"),
        (g.concat_along(0, &[x, y]), "[2, 4], expected [2, 3]"),
        (g.stack(3, &[x]), "dimension 3"),
        (g.pad(x, &[[1, 1]]), "1 dimensions"),
        (g.pad(x, &[[usize::MAX, 1], [0, 0]]), "width"),
        (g.copy(x, y, &[0, 2]), "does not fit"),
        (g.softmax(ids), "not integers"),
        (g.select(x, y), "ids"),
        (g.scale(ids, 0.5), "0.5"),
        (g.linear(x, packed, None), "[2, 32], expected [2, 3]"),
        (g.constant(packed), "q8_0"),
        (g.input(&[1; 7]), "dimensions"),
        (g.input(&[0]), "not 0"),
        (x.permute(&[0, 0]), "[0, 0]"),
        (x.view(1, &[2, 3], &[3, 1]), "element 6"),
        (x.unpad(&[[1, 1], [0, 0]]), "does not fit"),
    ];
    for (result, words) in cases {
        assert_mentions(result.unwrap_err(), &[words]);
    }
    let remembered = g.recurrence(6, |_, _| Ok(x))?;
    assert_mentions(g.footprint(&[remembered]).unwrap_err(), &["`Layer`"]);
    Ok(())
}

#[test]
fn bad_arrays_and_overflow_are_errors() -> Result<()> {
    let mut g = Computation::new();
    let (table, ids) = (g.integer_input(&[2])?, g.integer_input(&[1])?);
    let picked = g.select(ids, table)?;
    let (square, beyond) = (g.multiply(picked, picked)?, g.select(picked, table)?);
    for backend in backends() {
        let mut compiled = compile(&g, &[square, beyond], backend);
        let mut fails = |given: &dyn neurula::graph::Elements, id: i32, words: &str| {
            assert_mentions(compiled.run(&[(table, given), (ids, &array![id])]).unwrap_err(), &[words]);
        };
        fails(&array![1, 2, 3], 0, "[3], expected [2]");
        fails(&array![1.0f32, 2.0], 0, "takes integers");
        fails(&array![1, i32::MAX], 0, "2147483647");
        fails(&array![1, 2], 2, "id 2 is out of range");
        assert_mentions(compiled.run(&[(ids, &array![0])]).unwrap_err(), &["2 inputs"]);
        let results = compiled.run(&[(table, &array![4096, 1]), (ids, &array![0])])?;
        assert_mentions(results.integers(square).unwrap_err(), &["16777216"]);
        assert_mentions(results.integers(beyond).unwrap_err(), &["out of range"]);
        assert_mentions(results.floats(picked).unwrap_err(), &["not among"]);
    }
    Ok(())
}

#[test]
fn the_footprint_counts_only_what_the_outputs_need() -> Result<()> {
    let mut g = Computation::new();
    let (x, weight) =
        (g.input(&[5, 64])?, g.tensor(&Tensor::new(&[3, 64], &[1.0; 192])?.to_dtype(DType::Q4_0)?)?);
    // A gigabyte, which running it would show.
    let huge = g.pad(x, &[[0, 16_000], [0, 16_000]])?;
    let y = g.linear(x, weight, None)?;
    let shares = g.softmax(y)?;
    let needed = g.footprint(&[shares])?;
    assert_eq!([needed.weights, needed.inputs, needed.intermediates, needed.outputs], [108, 1280, 60, 60]);
    assert_eq!(g.footprint(&[huge])?.total(), 1280 + 4 * 16_005 * 16_064);
    Ok(())
}

#[test]
fn products_are_plain_calls_for_any_number_of_rows() -> Result<()> {
    let matrix = |seed, dtype| Tensor::new(&[32, 64], &random(seed, 32 * 64))?.to_dtype(dtype);
    let wide = |tensor: &Tensor| Array2::from_shape_vec((32, 64), tensor.to_vec()).unwrap().mapv(f64::from);
    let (gate, up, packed) = (matrix(1, DType::F16)?, matrix(2, DType::F32)?, matrix(3, DType::Q5_0)?);
    for (backend, rows) in backends().into_iter().flat_map(|backend| [(backend, 1), (backend, 6)]) {
        let x = Array2::from_shape_vec((rows, 64), random(4, rows * 64)).unwrap();
        let (exact, short) = (x.mapv(f64::from), x.slice(s![.., ..32]));
        let cases = [
            (Product::linear(&gate)?, x.view(), exact.dot(&wide(&gate).t())),
            (Product::untransposed(&packed)?, short, short.mapv(f64::from).dot(&wide(&packed))),
            (
                Product::gated(&gate, &up, Tanh)?,
                x.view(),
                exact.dot(&wide(&gate).t()).mapv(f64::tanh) * exact.dot(&wide(&up).t()),
            ),
        ];
        for (product, x, expected) in cases {
            let mut product = product.on(Hardware::default(), ExecConfig::pinned(backend));
            assert_close(&Vec::from_iter(expected), product.run(x)?.as_slice().unwrap(), backend);
            assert_eq!(product.run(x.slice(s![..0, ..]))?.nrows(), 0);
            assert_mentions(product.run(x.slice(s![.., ..5])).unwrap_err(), &["5], expected"]);
        }
    }
    Ok(())
}

#[test]
fn a_computed_id_of_an_expert_that_does_not_exist_is_an_error() -> Result<()> {
    let mut g = Computation::new();
    let (x, choice) = (g.input(&[1, 1])?, g.input(&[1])?);
    let weights = [g.tensor(&Tensor::new(&[1, 1], &[2.0])?)?, g.tensor(&Tensor::new(&[1, 1], &[3.0])?)?];
    let ids = g.to_integers(choice)?;
    let product = g.experts(x, ids, &weights)?;
    for backend in backends() {
        let mut compiled = compile(&g, &[product], backend);
        let mut run = |id: f32| {
            compiled
                .run(&[(x, &array![[5.0f32]]), (choice, &array![id])])
                .map(|results| results.floats(product).unwrap()[[0, 0]])
        };
        assert_eq!(run(1.0)?, 15.0);
        for id in [2.0, -1.0] {
            assert_mentions(run(id).unwrap_err(), &["expert", &id.to_string()]);
        }
    }
    Ok(())
}
