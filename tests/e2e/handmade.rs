//! Modules assembled from text, for what no SDK would produce. None carries any WIT.

/// A core module that runs `body` for each event, then posts the three bytes at address 256 to `out.wat`.
pub fn handler(imports: &str, body: &str, more: &str) -> Vec<u8> {
    assemble(&format!(
        r#"(module {imports}
            (memory (export "memory") 1)
            ;; ok(a list at 64, of one message), and that message: to the subject at 128, with the payload at 256.
            (data (i32.const 8) "\40\00\00\00" "\01\00\00\00")
            (data (i32.const 68) "\80\00\00\00" "\07\00\00\00")
            (data (i32.const 84) "\00\01\00\00" "\03\00\00\00")
            (data (i32.const 128) "out.wat")
            (data (i32.const 256) "wat")
            (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
                (memory.grow (i32.add (i32.shr_u (local.get $size) (i32.const 16)) (i32.const 1)))
                (i32.shl (i32.const 16)))
            (func (export "sandpost:plugin/handler@0.1.0#handle")
                (param i32 i32 i32 i32 i32 i32 i32) (param $payload_length i32) (param i64 i32 i64 i32) (result i32)
                {body}
                (i32.const 0))
            {more})"#
    ))
}

pub fn assemble(text: &str) -> Vec<u8> {
    wat::parse_str(text).unwrap()
}

/// Sleeps for an hour, through WASI 0.1, unless the payload is empty.
pub fn sleeper() -> Vec<u8> {
    handler(
        r#"(import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))"#,
        "(if (local.get $payload_length) (then
            (i32.store (i32.const 528) (i32.const 1))
            (i64.store (i32.const 536) (i64.const 3_600_000_000_000))
            (drop (call $poll (i32.const 512) (i32.const 576) (i32.const 1) (i32.const 640)))))",
        "",
    )
}

/// Sends a request to `slow`, and waits an hour for the answer. `more` adds to its declarations.
pub fn asker(more: &str) -> Vec<u8> {
    handler(
        r#"(import "sandpost:plugin/request@0.1.0" "send" (func $send (param i32 i32 i32 i32 i32 i32 i32 i64 i32)))"#,
        "(call $send (i32.const 512) (i32.const 4)
            ;; No headers and no payload.
            (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0)
            (i32.const 1) (i64.const 3_600_000) (i32.const 640))",
        &format!(r#"(data (i32.const 512) "slow") {more}"#),
    )
}

/// Prints a line, then posts how many variables and arguments it has, and the error for its first open folder.
pub fn wasi_prober() -> Vec<u8> {
    handler(
        r#"(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
           (import "wasi_snapshot_preview1" "environ_sizes_get" (func $variables (param i32 i32) (result i32)))
           (import "wasi_snapshot_preview1" "args_sizes_get" (func $arguments (param i32 i32) (result i32)))
           (import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))"#,
        "(drop (call $write (i32.const 1) (i32.const 512) (i32.const 1) (i32.const 640)))
         (drop (call $variables (i32.const 640) (i32.const 644)))
         (i32.store8 (i32.const 256) (i32.load (i32.const 640)))
         (drop (call $arguments (i32.const 640) (i32.const 644)))
         (i32.store8 (i32.const 257) (i32.load (i32.const 640)))
         (i32.store8 (i32.const 258) (call $folder (i32.const 3) (i32.const 640)))",
        r#"(data (i32.const 512) "\08\02\00\00" "\0f\00\00\00" "printed a line\n")"#,
    )
}

/// A handler that takes a second or so to compile.
pub fn slow_to_compile() -> Vec<u8> {
    let step = "(if (i32.load (local.get 0)) (then (local.set 0 (i32.load offset=4 (local.get 0)))))";
    let function = |n| format!("(func $f{n} (param i32) {})", step.repeat(200));
    let call = |n| format!("(call $f{n} (i32.const 1024))");
    handler("", &(0..400).map(call).collect::<String>(), &(0..400).map(function).collect::<String>())
}
