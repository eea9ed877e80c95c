// Rotary position embedding.
//
// An angle in f32 loses a digit each time the position grows tenfold. Each frequency therefore comes
// in units of 2⁻³² turns, as a whole number and a fraction. The whole part's product wraps exactly.

fn $element(at: At, i: u32) -> f32 {
    let within = i % $HEAD;
    let pair = within % $HALF;
    let position = $position(at);
    let units = f32(position * bitcast<i32>($WHOLE[pair])) + f32(position) * $FRACTION[pair];
    let turns = units / 4294967296.0;
    let turn = on_circle(turns - round(turns));
    // With no branch, the loads of several elements are under way together.
    let own = $input0(at, i);
    let other = $input0(at, i - within + pair + select(0u, $HALF, within < $HALF));
    let turned = $AMPLITUDE * (own * turn.x + select(other, -other, within < $HALF) * turn.y);
    return select(own, turned, within < 2u * $HALF);
}
