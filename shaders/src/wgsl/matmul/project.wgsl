// Bᵀx with the perturbation's scale, for the matrix at `matrix` and each rank. A team takes a row, four ranks at a
// time, and each lane every $LANES-th element.

fn $project{{ matrix }}(at: At, lane: u32) {
    let own = stream(at, $tensor{{ matrix }}(at));
    let terms = rank(at);
    for (var first = 0u; first < MAX_RANK; first += 4u) {
        var sums = vec4f();
        for (var term = first; term < min(first + 4u, terms); term++) {
            let start = term * $FACTORS{{ matrix }} + $INPUT_SIDE{{ matrix }};
            var sum = 0.0;
            for (var i = lane; i < $DEPTH; i += $LANES) {
                let x = $input0(at, i);
                sum += select(x, 1.0, $IS_LOOKUP) * noise(own, start + select(i, u32(x), $IS_LOOKUP));
            }
            sums += select(vec4f(), vec4f(sum), vec4u(0u, 1u, 2u, 3u) + first == vec4u(term));
        }
        sums = team_sum(sums, lane, $LANES, 1u) * $scale{{ matrix }}(at) * inverseSqrt(f32(terms));
        for (var i = lane; i < 4u; i += $LANES) {
            $emit(at, {{ matrix }}u * MAX_RANK + first + i, sums[i]);
        }
    }
}
