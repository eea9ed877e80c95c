// x·W + bias for one row. A team takes four outputs, and each lane every $LANES-th group of four inputs,
// whose weights it does not read if they are all zero.

fn $run(at: At, lane: u32, block: u32) {
    let j = min(vec4u(0u, 1u, 2u, 3u) + 4u * block, vec4u($WIDTH - 1u));
    var sum = vec4f();
    for (var group = lane; 4u * group < $DEPTH; group += $LANES) {
        let wanted = vec4u(0u, 1u, 2u, 3u) + 4u * group;
        let k = min(wanted, vec4u($DEPTH - 1u));
        let read = vec4f($input0(at, k.x), $input0(at, k.y), $input0(at, k.z), $input0(at, k.w));
        let x = select(vec4f(), read, k == wanted);
        if !all(x == vec4f()) {
            sum += x * mat4x4f(
                $parameter0(at, group, j.x),
                $parameter0(at, group, j.y),
                $parameter0(at, group, j.z),
                $parameter0(at, group, j.w),
            );
        }
    }
    sum = team_sum(sum, lane, $LANES, 1u) + $base0(at, block);
    for (var i = lane; i < 4u && 4u * block + i < $WIDTH; i += $LANES) {
        $emit(at, 4u * block + i, sum[i]);
    }
}
