//! WebAssembly's later proposals: GC and exceptions run under the usual limits, and the rest are refused by name.

use sandpost_tests::{Message, Project};

use crate::handmade::{assemble, handler};

const TYPES: &str = "(type $bytes (array (mut i8)))
    (type $node (struct (field $next (ref null $node)) (field $bytes (ref $bytes))))
    (global $list (mut (ref null $node)) (ref.null $node))
    (global $count (mut i32) (i32.const 0))
    (tag $oops (param i32))
    (func $throw (throw $oops (i32.const 0x21)))";

/// Adds a kilobyte to the list.
const KEEP: &str =
    "(global.set $list (struct.new $node (global.get $list) (array.new $bytes (i32.const 0x21) (i32.const 1024))))";
const LITTER: &str = "(drop (array.new_default $bytes (i32.const 1024)))";
/// Leaves the thrown `!` on the stack.
const CATCH: &str = "(block $caught (result i32) (try_table (catch $oops $caught) (call $throw)) (unreachable))";

fn repeat(times: usize, body: &str) -> String {
    format!(
        "(global.set $count (i32.const {times}))
         (loop $again {body}
            (global.set $count (i32.sub (global.get $count) (i32.const 1)))
            (br_if $again (global.get $count)))"
    )
}

fn project(module: Vec<u8>, limits: &str) -> Project {
    let route = "route.in = { subject = 'in', handler = 'h', emits = ['out.*'], retry.attempts = 1 }";
    Project::new(&format!("name = 'shop'\n{route}\n[plugin.h]\n{limits}")).with("h", module)
}

/// The output or the failed entry that comes of one event.
async fn run(body: &str, limits: &str) -> Message {
    let output = project(handler("", body, TYPES), limits).pipe(&[Message::new("in", "")]).await;
    output.messages().pop().unwrap_or_else(|| panic!("{output:?}"))
}

#[tokio::test]
async fn a_module_that_uses_gc_keeps_its_objects_while_its_garbage_is_collected() {
    let read =
        "(i32.store8 (i32.const 258) (array.get_u $bytes (struct.get $node $bytes (global.get $list)) (i32.const 7)))";
    let body = [repeat(500, KEEP), repeat(100_000, LITTER), read.into()].concat();
    assert_eq!(run(&body, "memory = '8MiB'\ntimeout = '80s'").await.text(), "wa!");
}

#[tokio::test]
async fn a_large_module_that_uses_gc_needs_no_data() {
    let module = assemble(&format!(
        r#"(module (type (array (mut i8))) (memory (export "memory") 1)
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))
            (func (export "sandpost:plugin/handler@0.1.0#handle")
                (param i32 i32 i32 i32 i32 i32 i32 i32 i64 i32 i64 i32) (result i32)
                {}
                (i32.const 0)))"#,
        "(drop (array.new_default 0 (i32.const 1)))".repeat(1_000)
    ));
    project(module, "").pipe(&[Message::new("in", "")]).await.exits(0);
}

#[tokio::test]
async fn a_module_catches_its_own_exceptions() {
    let body = repeat(50_000, &format!("(i32.store8 (i32.const 258) {CATCH})"));
    assert_eq!(run(&body, "memory = '1MiB'\ntimeout = '80s'").await.text(), "wa!");
}

#[tokio::test]
async fn gc_and_exceptions_are_under_the_limits_on_memory_fuel_and_time() {
    let forever = |body: &str| format!("(loop $again {body} (br $again))");
    let throwing = forever(&format!("(drop {CATCH})"));
    let little_memory = "memory = '8MiB'\ntimeout = '80s'";
    let little_fuel = "fuel = 1_000_000\ntimeout = '80s'";
    let little_time = "fuel = 1_000_000_000_000_000\ntimeout = '200ms'";
    for (body, limits, kind, word) in [
        (repeat(9_000, KEEP), little_memory, "memory", "8.0 MiB"),
        ("(drop (array.new_default $bytes (i32.const 9_000_000)))".into(), little_memory, "memory", "8.0 MiB"),
        (forever(LITTER), little_fuel, "fuel", "raise `fuel`"),
        (throwing.clone(), little_fuel, "fuel", "raise `fuel`"),
        (repeat(500, KEEP) + &forever(LITTER), little_time, "timeout", "200ms"),
        (throwing, little_time, "timeout", "200ms"),
        ("(call $throw)".into(), "", "trap", "exception"),
    ] {
        let entry = run(&body, limits).await;
        assert_eq!(entry.header("Sandpost-Error-Kind"), Some(kind), "{body}: {entry:?}");
        assert!(entry.header("Sandpost-Error").unwrap().contains(word), "{body}: {entry:?}");
    }
}

#[tokio::test]
async fn a_gc_heap_and_linear_memory_share_one_limit() {
    let heap = "(drop (array.new_default $bytes (i32.const 1_000_000)))";
    let linear = "(drop (memory.grow (i32.const 112)))";
    for alone in [heap, linear] {
        assert_eq!(run(alone, "memory = '8MiB'").await.text(), "wat");
    }
    for both in [[heap, linear], [linear, heap]] {
        assert_eq!(run(&both.concat(), "memory = '8MiB'").await.header("Sandpost-Error-Kind"), Some("memory"));
    }
}

#[tokio::test]
async fn a_valid_module_that_needs_another_proposal_is_refused_by_its_name() {
    let component = r#"(component (core module (memory 1 1 shared)) (instance $none)
        (export "sandpost:plugin/handler@0.1.0" (instance $none)))"#;
    let wide = "(i64.mul_wide_u (i64.const 1) (i64.const 2)) (drop) (drop)";
    for (module, name) in [
        (handler("", "(drop (i32.atomic.load (i32.const 0)))", ""), "threads"),
        (handler(r#"(import "env" "memory" (memory 1 1 shared))"#, "", ""), "threads"),
        (assemble(component), "threads"),
        (handler("", "try catch_all end", ""), "legacy exceptions"),
        (handler("", wide, ""), "wide arithmetic"),
        (handler("", "", "(memory 1 (pagesize 1))"), "custom page sizes"),
        (handler("", "", "(type $task (func)) (type (cont $task))"), "stack switching"),
    ] {
        let output = project(module, "").sandpost(&["check"]).output().await.exits(1);
        assert!(output.stdout.contains(&format!("proposal for {name}")), "{name}: {output:?}");
        assert!(!output.stdout.contains("corrupt"), "{output:?}");
    }
    let ill_typed = project(handler("", "(drop)", ""), "").sandpost(&["check"]).output().await.exits(1);
    assert!(ill_typed.stdout.contains("corrupt"), "{ill_typed:?}");
}
