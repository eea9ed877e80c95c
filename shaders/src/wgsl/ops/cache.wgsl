// What the attention kernels share. An agent's cache is [position % $WINDOW][keys then values]. A
// dispatch reads its own keys and values from its inputs, and `cache_write.wgsl` stores them afterwards.

fn $entry(at: At, position: u32) -> u32 {
    return $cache(at) + position % $WINDOW * 2u * $KEY_WIDTH;
}

fn $capped(score: f32) -> f32 {
    if $CAP == 0.0 {
        return score;
    }
    return $CAP * stable_tanh(score / max($CAP, 1e-38));
}

fn $is_cached(at: At, position: u32) -> bool {
    return position < at.position - at.row % sequence_length();
}

// The steps of this dispatch from `at` on.
fn $remaining(at: At) -> u32 {
    return sequence_length() - at.row % sequence_length();
}
