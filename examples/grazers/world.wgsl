// A square of grass that wraps round at its edges, and the grazers on it. The entry points of one tick come in their order here.
// A thread takes one row, except where it says otherwise.
//
// Whatever several grazers do to one cell is a sum or a maximum of integers, so every run has the same bits.

// The first `CONTROLS` rows keep their random brains. They graze among the others, but never breed or die.
// `main.rs` defines that, `SIDE`, `ROWS` and `CROWD`, the population that the meadow is to carry.

const TAU = 6.2831853;
// Grass is counted in these parts of a full cell.
const FULL = 4096u;
const BIRTH_ENERGY = 4.0;
const OLDEST = 600u;

struct Body {
    place: vec2f,
    heading: f32,
    energy: f32,
    age: u32,
    meal: u32,
}

struct Cell {
    grass: u32,
    grazers: atomic<u32>,
    // One more than the last row that is here and can be a father.
    suitor: atomic<u32>,
}

// The grass that the controls, and the others, have eaten since the host last cleared this, and the ticks that they have lived.
struct Tally {
    meals: array<atomic<u32>, 2>,
    lives: array<atomic<u32>, 2>,
}

@group(0) @binding(0) var<storage, read_write> senses: array<array<f32, 8>>;
@group(0) @binding(1) var<storage, read> moves: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> fates: array<Fate>;
@group(0) @binding(3) var<storage, read> births: Births;
@group(0) @binding(4) var<storage, read> living: array<u32>;
@group(0) @binding(5) var<storage, read_write> bodies: array<Body>;
@group(0) @binding(6) var<storage, read_write> cells: array<Cell>;
@group(0) @binding(7) var<storage, read_write> tally: Tally;

fn hash(number: u32) -> f32 {
    var bits = (number ^ (number >> 16u)) * 0x45d9f3bu;
    bits = (bits ^ (bits >> 16u)) * 0x45d9f3bu;
    return f32((bits ^ (bits >> 16u)) >> 8u) / 16777216.0;
}

fn cell_at(place: vec2f) -> u32 {
    let cell = vec2u(place + f32(SIDE)) % SIDE;
    return cell.y * SIDE + cell.x;
}

fn ahead(body: Body, turn: f32, distance: f32) -> vec2f {
    return body.place + distance * vec2f(cos(body.heading + turn), sin(body.heading + turn));
}

fn is_alive(row: u32) -> bool {
    return row < ROWS && living[row] != 0u;
}

// Once, before the first tick.
@compute @workgroup_size(256)
fn scatter(@builtin(global_invocation_id) id: vec3u) {
    if is_alive(id.x) {
        let place = vec2f(hash(4u * id.x), hash(4u * id.x + 1u)) * f32(SIDE);
        bodies[id.x] = Body(place, TAU * hash(4u * id.x + 2u), 3.0, u32(f32(OLDEST) * hash(4u * id.x + 3u)), 0u);
    }
}

// A thread takes one cell. Grass grows in round patches, which cover a fifth of the ground.
@compute @workgroup_size(256)
fn grow(@builtin(global_invocation_id) id: vec3u) {
    if id.x < SIDE * SIDE {
        let wave = sin(vec2f(f32(id.x % SIDE), f32(id.x / SIDE)) * TAU / 32.0);
        let grass = select(0u, cells[id.x].grass, atomicExchange(&cells[id.x].grazers, 0u) == 0u);
        cells[id.x].grass = min(grass + select(0u, FULL / 32u, wave.x * wave.y > 0.45), FULL);
        atomicStore(&cells[id.x].suitor, 0u);
    }
}

@compute @workgroup_size(256)
fn sense(@builtin(global_invocation_id) id: vec3u) {
    if is_alive(id.x) {
        let body = bodies[id.x];
        for (var ray = 0u; ray < 6u; ray++) {
            let seen = ahead(body, 0.8 * (f32(ray % 3u) - 1.0), select(1.5, 5.0, ray >= 3u));
            senses[id.x][ray] = 2.0 * sqrt(f32(cells[cell_at(seen)].grass) / f32(FULL));
        }
        senses[id.x][6] = 2.0 * sqrt(f32(body.meal) / f32(FULL));
        senses[id.x][7] = hash(id.x + ROWS * body.age) - 0.5;
    }
}

// The network's step comes here.

@compute @workgroup_size(256)
fn walk(@builtin(global_invocation_id) id: vec3u) {
    if is_alive(id.x) {
        var body = bodies[id.x];
        body.heading = (body.heading + moves[id.x].x) % TAU;
        body.place = (ahead(body, 0.0, 0.75 + 0.75 * moves[id.x].y) + f32(SIDE)) % f32(SIDE);
        bodies[id.x] = body;
        atomicAdd(&cells[cell_at(body.place)].grazers, 1u);
        if id.x >= CONTROLS && body.energy > BIRTH_ENERGY / 2.0 {
            atomicMax(&cells[cell_at(body.place)].suitor, id.x + 1u);
        }
    }
}

var<workgroup> own_tally: Tally;

// Those in a cell share its grass. Then each grazer's energy decides its fate.
@compute @workgroup_size(256)
fn eat(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    if is_alive(id.x) {
        var body = bodies[id.x];
        let cell = cell_at(body.place);
        let is_evolved = id.x >= CONTROLS;
        body.meal = cells[cell].grass / atomicLoad(&cells[cell].grazers);
        body.age++;
        atomicAdd(&own_tally.meals[u32(is_evolved)], body.meal);
        atomicAdd(&own_tally.lives[u32(is_evolved)], 1u);
        // Life is dearer in a crowd, which keeps the population near `CROWD`.
        let upkeep = 0.02 * pow(f32(births.living) / f32(CROWD), 12.0);
        body.energy += f32(body.meal) / f32(FULL) - upkeep;
        if is_evolved && (body.energy < 0.0 || body.age > OLDEST) {
            fates[id.x].dies = 1u;
        } else if is_evolved && body.energy > BIRTH_ENERGY {
            let suitor = atomicLoad(&cells[cell].suitor);
            fates[id.x].children = 1u;
            fates[id.x].mate = select(ALONE, suitor - 1u, suitor != 0u && suitor != id.x + 1u);
            body.energy /= 2.0;
        }
        bodies[id.x] = body;
    }
    workgroupBarrier();
    if thread < 2u {
        // In sixteenths, so that the sum stays within 32 bits.
        atomicAdd(&tally.meals[thread], (atomicLoad(&own_tally.meals[thread]) + 8u) / 16u);
        atomicAdd(&tally.lives[thread], atomicLoad(&own_tally.lives[thread]));
    }
}

// The breeding comes here.

// A thread takes one birth, and puts the child beside its mother, with the energy that she gave up.
@compute @workgroup_size(256)
fn settle(@builtin(global_invocation_id) id: vec3u) {
    if id.x < births.count {
        let child = births.children[id.x];
        let mother = bodies[child.mother];
        bodies[child.row] = Body(mother.place, mother.heading + 2.0, mother.energy, 0u, 0u);
    }
}
