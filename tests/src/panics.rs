//! No test may pass over a panic of the host, whether or not the host survived it.

/// Fails the test at the host's own report of a panic, or at Rust's. A guest's panic matches neither: the host logs it
/// in the guest's words, after a timestamp.
#[track_caller]
pub(crate) fn assert_none<'a>(log: impl IntoIterator<Item = &'a str>) {
    let from_rust = |line: &str| line.starts_with("thread '") && line.contains(" panicked at ");
    if let Some(line) = log.into_iter().find(|line| line.contains("the host panicked") || from_rust(line)) {
        panic!("sandpost has panicked: {line}");
    }
}
