//! Plugins in every language: what the SDKs do, and the commands that make and build a project.

mod commands;
mod conformance;
mod dev;
mod example;
mod guides;
mod journey;
mod workshop;

/// Runs each of these functions, which take a language, as a test for each of these languages.
macro_rules! in_each {
    ([$($language:ident),+], $tests:tt) => {
        $(crate::languages::in_each!($language, $tests);)+
    };
    ($language:ident, [$($test:ident),+ $(,)?]) => {
        mod $language {
            $(
                #[tokio::test]
                async fn $test() {
                    super::$test(stringify!($language)).await;
                }
            )+
        }
    };
}
use in_each;
