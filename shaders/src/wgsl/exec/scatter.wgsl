// Writes short runs of words to scattered places of a buffer. A thread takes one word.
//
// A record is where its run starts, and then its words. One that has none stands for zeros.

struct Records {
    start: u32,   // in `data`
    count: u32,
    width: u32,   // of a run
    stride: u32,  // of a record
}

@group(0) @binding(0) var<uniform> records: Records;
@group(0) @binding(1) var<storage, read> data: array<u32>;
@group(0) @binding(3) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let thread = id.y * groups.x * 64u + id.x;
    if thread >= records.count * records.width {
        return;
    }
    let record = records.start + thread / records.width * records.stride;
    let column = thread % records.width;
    var word = 0u;
    if records.stride > 1u {
        word = data[record + 1u + column];
    }
    if data[record] + column < arrayLength(&words) {
        words[data[record] + column] = word;
    }
}
