//! From a program to the text of its shaders.
//!
//! `kernel/` picks each operation's template and spreads threads over it, `operands` says where its values lie, and `shader`
//! joins steps into whole shaders. `template` is the only file that reads `wgsl/`.

pub mod blocks;
pub mod bundle;
pub mod kernel;
pub mod operands;
pub mod shader;
pub mod template;
pub mod user_wgsl;
