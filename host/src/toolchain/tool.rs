//! Runs another program, and says how to get it if it is missing.

use std::{
    ffi::OsStr,
    io,
    process::{Command, Stdio},
};

use super::{BuildError, Job};

#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    pub install: &'static str,
}

impl Tool {
    pub fn missing(self) -> BuildError {
        BuildError::Missing { tool: self.name, install: self.install }
    }

    /// Runs it in the source's folder, with all its output on standard error.
    pub fn run(self, job: &Job, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Result<(), BuildError> {
        self.read(job, |command| set_up(command.stdout(io::stderr()))).map(drop)
    }

    /// Like `run`, but returns its standard output.
    pub fn read(self, job: &Job, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Result<String, BuildError> {
        self.read_from(self.name.as_ref(), job, set_up)
    }

    /// Like `read`, for a tool that is not called by its name.
    pub fn read_from(
        self,
        program: &OsStr,
        job: &Job,
        set_up: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<String, BuildError> {
        let mut command = Command::new(program);
        match set_up(command.current_dir(&job.folder).stdin(Stdio::null()).stderr(Stdio::inherit())).output() {
            Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Ok(output) => Err(BuildError::Failed { tool: self.name, status: output.status }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(self.missing()),
            Err(error) => Err(super::about(program.as_ref())(error).into()),
        }
    }
}
