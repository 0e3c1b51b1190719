//! The end-to-end suite. It drives the binary and never imports the host's library.

mod harness;
