//! Tests of neurula in a browser, which `library.test.js` calls. A failure is an error or a panic.

mod case;
mod run;
mod waiting;

use neurula::{
    Checkpoint,
    layers::Registry,
    prelude::*,
    workloads::{Setting, Shape, Swarm, Task},
};
use wasm_bindgen::prelude::*;

use crate::run::Run;

/// Its device keeps the shaders of earlier tests.
#[wasm_bindgen]
pub struct Browser(Hardware);

#[wasm_bindgen]
impl Browser {
    pub async fn open() -> Result<Self, JsError> {
        console_error_panic_hook::set_once();
        Ok(Self(Hardware::default().request_gpu().await?))
    }

    /// That a native `snapshot` goes on as its `case` says, in this `way`, also through a snapshot of the browser's.
    pub async fn goes_on(&self, way: String, snapshot: Vec<u8>, case: String) -> Result<(), JsError> {
        let backend = if way == "cpu" { Backend::Cpu } else { Backend::Gpu };
        let mut run = Run::new(&self.0, backend, snapshot, serde_json::from_str(&case)?)?;
        let ticks = run.case.outputs.len();
        if way == "resident" {
            run.resident_until(4).await?;
            return Ok(run.reloaded().await?.resident_until(ticks - 1).await?);
        }
        run.until(4).await?;
        Ok(run.reloaded().await?.until(ticks).await?)
    }

    /// Runs one of the tests in `waiting.rs`, on a device of its own.
    pub async fn check(name: String, snapshot: Vec<u8>, case: String) -> Result<(), JsError> {
        let hardware = Hardware::default().request_gpu().await?;
        let run = Run::new(&hardware, Backend::Gpu, snapshot, serde_json::from_str(&case)?)?;
        Ok(waiting::check(&name, run).await?)
    }
}

/// A saved network, loaded and saved again.
#[wasm_bindgen]
pub fn saved_again(bytes: Vec<u8>) -> Result<Vec<u8>, JsError> {
    Ok(neurula::to_bytes(&Checkpoint::from_bytes(bytes)?.blueprint(&Registry::default())?)?)
}

/// The median seconds of a tick of `neurula bench swarm` with this many `agents`, after a second of warming up.
#[wasm_bindgen]
pub fn swarm_tick(agents: usize) -> Result<f64, JsError> {
    let (hardware, config) = (Hardware::default(), ExecConfig::pinned(Backend::Cpu));
    assert_eq!(hardware.instruction_set(), "SIMD128");
    let setting = Setting { hardware, config, dtype: DType::F32, resident: false, queued: 1, late: false };
    let mut trial = Task::Swarm(Swarm::steady(Shape::Standard, agents)).prepare(setting)?;
    // A browser's clock is coarse.
    let calls = (100_000 / agents).max(1) as u64;
    let mut warmed = 0.0;
    while warmed < 1.0 {
        warmed += trial.time(calls)? * calls as f64;
    }
    let mut seconds = (0..21).map(|_| trial.time(calls)).collect::<Result<Vec<_>, _>>()?;
    trial.validate()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}
