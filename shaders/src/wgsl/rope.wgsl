// Rotary position embedding.
//
// An angle in f32 loses a digit each time the position grows tenfold. Each frequency therefore comes
// in units of 2⁻³² turns, as a whole number and a fraction. The whole part's product wraps exactly.

fn $element(at: At, i: u32) -> f32 {
    let pair = i % $HALF;
    let units = f32(bitcast<i32>(at.position * $WHOLE[pair])) + f32(at.position) * $FRACTION[pair];
    let turns = units / 4294967296.0;
    let angle = (turns - round(turns)) * 6.28318531;
    if i % (2u * $HALF) < $HALF {
        return $input0(at, i) * cos(angle) - $input0(at, i + $HALF) * sin(angle);
    }
    return $input0(at, i) * cos(angle) + $input0(at, i - $HALF) * sin(angle);
}
