//! A panic ends the process, since the task that it unwinds would leave a ready host with a part missing. The exception
//! is one in work that is done for a plugin, which fails only that work.

use std::{
    any::Any,
    backtrace::{Backtrace, BacktraceStatus},
    cell::Cell,
    future::poll_fn,
    panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind},
    pin::Pin,
    task::Poll,
};

use sandpost_core::text::one_line;

use super::log_queue;

/// The log filter that shows a fatal panic, whatever `RUST_LOG` says.
pub const LOG_DIRECTIVE: &str = concat!(module_path!(), "=error");
/// What Rust itself gives for a panic in `main`.
const EXIT_STATUS: i32 = 101;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
    /// Where the panic that is being contained began, which its payload does not say.
    static LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

#[derive(Debug, thiserror::Error)]
#[error("the host panicked{}: {message}", .location.as_ref().map(|at| format!(" at {at}")).unwrap_or_default())]
pub struct Panic {
    location: Option<String>,
    message: String,
}

impl Panic {
    fn new(location: Option<String>, payload: &(dyn Any + Send)) -> Self {
        let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Self { location, message: one_line(message.unwrap_or("no message")).into_owned() }
    }
}

pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(on_panic));
}

fn on_panic(info: &PanicHookInfo<'_>) {
    let location = info.location().map(ToString::to_string);
    // Rayon's threads only compile plugins, and hand a panic on to the thread that asked.
    if IS_CONTAINED.get() || rayon::current_thread_index().is_some() {
        LOCATION.set(location);
        return;
    }
    let backtrace = Backtrace::capture();
    let backtrace = (backtrace.status() == BacktraceStatus::Captured).then(|| backtrace.to_string());
    tracing::error!(backtrace, "{}", Panic::new(location, info.payload()));
    log_queue::flush();
    std::process::exit(EXIT_STATUS);
}

/// Runs work that a plugin's file or code directs. After a panic, the caller must discard whatever it was changing.
pub fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    let was_contained = IS_CONTAINED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    result.map_err(|payload| Panic::new(LOCATION.take(), &*payload))
}

/// [`contain`] for each poll of a future, on whichever thread that is.
pub fn contain_polls<T>(mut work: Pin<&mut impl Future<Output = T>>) -> impl Future<Output = Result<T, Panic>> {
    poll_fn(move |cx| match contain(|| work.as_mut().poll(cx)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, process::Command};

    use super::*;
    use crate::observe::logs;

    const IN_CHILD: &str = "SANDPOST_TEST_CHILD";

    /// The hook belongs to the process, so the calling test runs again in a child, where this runs `scene` and exits 0.
    /// Returns the child's exit status and log.
    fn in_child(scene: impl Future<Output = ()>) -> (Option<i32>, String) {
        if std::env::var_os(IN_CHILD).is_some() {
            logs::start(logs::Format::Text, tracing::Level::INFO);
            exit_on_panic();
            log_queue::start().unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            tokio::task::LocalSet::new().block_on(&runtime, scene);
            log_queue::flush();
            std::process::exit(0);
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap()]).env(IN_CHILD, "1").env("RUST_LOG", "off");
        let output = child.output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    fn assert_fatal((status, log): (Option<i32>, String), message: &str) {
        assert_eq!(status, Some(EXIT_STATUS), "{log}");
        assert_eq!(log.lines().count(), 1, "{log}");
        assert!(log.contains(&format!("ERROR the host panicked at {}:", file!())) && log.contains(message), "{log}");
    }

    #[test]
    fn a_panic_in_a_task_ends_the_process() {
        assert_fatal(
            in_child(async { _ = crate::task::spawn_owned(async { panic!("a route\nbroke") }).await }),
            "broke",
        );
    }

    #[test]
    fn a_panic_on_another_thread_ends_the_process() {
        assert_fatal(in_child(async { _ = tokio::task::spawn_blocking(|| panic!("a scan broke")).await }), "a scan");
    }

    #[test]
    fn contained_panics_fail_their_work_and_shield_nothing_else() {
        let scene = async {
            let call = async {
                tokio::task::yield_now().await;
                panic!("a call broke")
            };
            let panic = contain_polls(pin!(call)).await.unwrap_err().to_string();
            assert!(panic.contains(file!()) && panic.ends_with("a call broke"));
            let compile = || rayon::join(|| (), || panic!("a compiler broke"));
            assert!(contain(compile).unwrap_err().to_string().ends_with("a compiler broke"));
            // The task runs on this thread while the contained future waits for it.
            _ = contain_polls(pin!(crate::task::spawn_owned(async { panic!("a bystander broke") }))).await;
        };
        assert_fatal(in_child(scene), "a bystander broke");
    }
}
