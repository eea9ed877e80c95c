// `NodeActivation` of neurula-tensor, for `topology.wgsl`. Their caller passes NaN on.

fn $node_tanh(z: f32) -> f32 { return stable_tanh(2.5 * z); }
fn $node_sigmoid(z: f32) -> f32 { return 1.0 / (1.0 + exp(clamp(-5.0 * z, -60.0, 60.0))); }
fn $node_clamped(z: f32) -> f32 { return clamp(z, -1.0, 1.0); }
fn $node_identity(z: f32) -> f32 { return z; }
fn $node_relu(z: f32) -> f32 { return max(z, 0.0); }
fn $node_lelu(z: f32) -> f32 { return max(z, 0.005 * z); }
fn $node_elu(z: f32) -> f32 { return select(exp(min(z, 0.0)) - 1.0, z, z > 0.0); }
fn $node_selu(z: f32) -> f32 { return 1.050701 * select(1.6732632 * $node_elu(z), z, z > 0.0); }
fn $node_softplus(z: f32) -> f32 { return 0.2 * softplus(clamp(5.0 * z, -60.0, 60.0)); }
fn $node_gauss(z: f32) -> f32 { return exp(-5.0 * min(z * z, 11.56)); }
fn $node_hat(z: f32) -> f32 { return max(1.0 - abs(z), 0.0); }
fn $node_abs(z: f32) -> f32 { return abs(z); }
fn $node_square(z: f32) -> f32 { return z * z; }
fn $node_cube(z: f32) -> f32 { return z * z * z; }
fn $node_exp(z: f32) -> f32 { return exp(clamp(z, -60.0, 60.0)); }
fn $node_log(z: f32) -> f32 { return log(max(z, 1e-7)); }
fn $node_inv(z: f32) -> f32 { return select(1.0 / z, 0.0, z == 0.0); }

fn $node_sin(z: f32) -> f32 {
    let turns = clamp(5.0 * z, -60.0, 60.0) * 0.15915494;
    return on_circle(turns - round(turns)).y;
}
