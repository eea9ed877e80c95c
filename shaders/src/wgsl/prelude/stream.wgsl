// `Stream` of neurula-tensor: the noise of one tensor of one perturbation.

fn tensor_stream(key: vec2u, tensor: u32) -> vec2u {
    return vec2u(key.x * 0x9e3779b9u, key.y + tensor * 0x9e3779b9u);
}

fn scramble(value: u32) -> u32 {
    let once = (value ^ (value >> 16u)) * 0x7feb352du;
    let twice = (once ^ (once >> 15u)) * 0x846ca68bu;
    return twice ^ (twice >> 16u);
}

fn noise(stream: vec2u, index: u32) -> f32 {
    let bits = scramble(scramble(stream.x + index) ^ stream.y);
    let pairs = (bits & 0x00ff00ffu) + ((bits >> 8u) & 0x00ff00ffu);
    return f32(i32((pairs + (pairs >> 16u)) & 0xffffu) - 510) * 0.006765875;
}

fn four_noises(stream: vec2u, first: u32) -> vec4f {
    return vec4f(noise(stream, first), noise(stream, first + 1u), noise(stream, first + 2u), noise(stream, first + 3u));
}
