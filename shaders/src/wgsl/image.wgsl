// Convolution of an image. A thread takes four output channels of one pixel, and neighbouring threads
// take neighbouring pixels.

fn $run(at: At, lane: u32, block: u32) {
    const PIXELS = $DOWN * $ACROSS;
    let item = block * $LANES + lane;
    let group = item / PIXELS;
    let pixel = item % PIXELS;
    if 4u * group * PIXELS >= $WIDTH {
        return;
    }
    var sum = $parameter1(at, group, 0u);
    for (var tap = 0u; tap < $CHANNELS * $KERNEL * $KERNEL; tap++) {
        // Padding wraps round to an index that is out of range.
        let y = pixel / $ACROSS * $STRIDE + tap / $KERNEL % $KERNEL - $PADDING;
        let x = pixel % $ACROSS * $STRIDE + tap % $KERNEL - $PADDING;
        if y < $HEIGHT && x < $BREADTH {
            let channel = tap / ($KERNEL * $KERNEL);
            sum += $input0(at, (channel * $HEIGHT + y) * $BREADTH + x) * $parameter0(at, group, tap);
        }
    }
    for (var i = 0u; i < 4u; i++) {
        let element = (4u * group + i) * PIXELS + pixel;
        if element < $WIDTH {
            $emit(at, element, sum[i]);
        }
    }
}
