// An operation that is one expression, `$element`. A thread takes one element.

fn $run(at: At, lane: u32, block: u32) {
    let i = block * $LANES + lane;
    if i < $WIDTH {
        $emit(at, i, $element(at, i));
    }
}
