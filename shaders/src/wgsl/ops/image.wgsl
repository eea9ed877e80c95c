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
    for (var tap = 0u; tap < $CHANNELS * $KERNEL.x * $KERNEL.y; tap++) {
        // Padding wraps round to an index that is out of range.
        let y = pixel / $ACROSS * $STRIDE.y + tap / $KERNEL.x % $KERNEL.y * $DILATION.y - $PADDING.y;
        let x = pixel % $ACROSS * $STRIDE.x + tap % $KERNEL.x * $DILATION.x - $PADDING.x;
        if y < $HEIGHT && x < $BREADTH {
            let channel = tap / ($KERNEL.x * $KERNEL.y);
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
