// The types in the buffers of neurula's `Agents`.

// The mate of an agent that breeds by itself, and the father of its children.
const ALONE = 0xffffffffu;

// What becomes of the agent in a row at the next breeding, after which this is `Fate(0, 0, 0, ALONE)` again.
struct Fate {
    dies: u32,      // unless it is 0
    resets: u32,    // likewise: it starts from a clean state
    children: u32,  // up to 255
    mate: u32,      // a row
}

// The rows of a newborn and of its parents.
struct Child {
    row: u32,
    mother: u32,
    father: u32,
}

// What the last breeding did.
struct Births {
    count: u32,
    living: u32,
    children: array<Child>,
}

// A `vec2u` is a number of 64 bits, with the low word first.
struct Lineage {
    id: vec2u,
    mother: vec2u,
    father: vec2u,
    birth_tick: vec2u,
    generation: u32,
    parents: u32,
}
