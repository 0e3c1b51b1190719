//! The WebAssembly proposals that a plugin may use, and which other one a refused file needs.

use wasmparser::{Validator, WasmFeatures};

use super::LoadError;

/// Threads are left out because an instance makes one call at a time, and a shared memory cannot be pooled.
pub const SUPPORTED: WasmFeatures =
    WasmFeatures::WASM3.difference(WasmFeatures::THREADS).union(WasmFeatures::COMPONENT_MODEL);

/// Says whether a file that failed to load is invalid, or needs a proposal that is not supported. None if neither.
pub fn diagnose(bytes: &[u8]) -> Option<LoadError> {
    let validate = |features| Validator::new_with_features(features).validate_all(bytes).map(drop);
    validate(SUPPORTED).err()?;
    let mut features = WasmFeatures::all();
    if let Err(damage) = validate(features) {
        return Some(LoadError::Damaged(damage.to_string()));
    }
    let (name, proposal) = features.difference(SUPPORTED).iter_names().find(|(_, proposal)| {
        features.remove(*proposal);
        validate(features).is_err()
    })?;
    Some(match proposal {
        WasmFeatures::THREADS => LoadError::Proposal("threads (atomics and shared memory)".into(), "build without it"),
        WasmFeatures::LEGACY_EXCEPTIONS => {
            LoadError::Proposal("legacy exceptions".into(), "build with standard exceptions, which use `exnref`")
        }
        _ => {
            let name = name.replace("CM_", "component model ").replace("CM64", "64-bit components");
            LoadError::Proposal(name.replace('_', " ").to_lowercase(), "build without it")
        }
    })
}
