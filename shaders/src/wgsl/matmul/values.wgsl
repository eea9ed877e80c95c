// The product of two values. Neighbouring threads take neighbouring columns of the result.

fn $element(at: At, i: u32) -> f32 {
    var sum = 0.0;
    for (var k = 0u; k < $TERMS; k++) {
        sum += $input0(at, i / $COLUMNS * $TERMS + k) * $input1(at, k * $COLUMNS + i % $COLUMNS);
    }
    return sum;
}
