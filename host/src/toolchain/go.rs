//! Builds a Go plugin with the standard compiler, as a WASI 0.1 module that the host wraps.

use super::{BuildError, Job, tool::Tool};

const GO: Tool = Tool { name: "go", install: "brew install go (or see https://go.dev/dl; 1.24 is the least)" };

pub fn build(job: &Job) -> Result<(), BuildError> {
    let tags: Vec<String> = job.roles.iter().map(|role| format!("sandpost_{}", role.as_str())).collect();
    GO.run(job, |go| {
        go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]);
        go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-tags", &tags.join(",")]);
        // The SDK takes memory for the host from the runtime's `sbrk`.
        go.args(["-ldflags=-checklinkname=0", "-o"]).arg(&job.output)
    })
}
