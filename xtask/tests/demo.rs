//! Runs the demo as a user would.

use std::process::Command;

fn xtask(task: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.arg(task);
    command
}

/// Returns all that the demo printed.
fn assert_prices_change_with_the_swap(demo: &mut Command) -> String {
    let output = demo.output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    let totals: Vec<&str> =
        shown.split(r#""total":"#).skip(1).filter_map(|rest| rest.split(['}', ',']).next()).collect();
    let [mut before, mut after] = [&totals[..2], &totals[2..]].map(<[&str]>::to_vec);
    before.sort_unstable();
    after.sort_unstable();
    assert_eq!([before, after], [["3998", "6000"], ["3599", "5400"]], "{shown}");
    shown
}

#[test]
fn the_demo_prices_orders_before_and_after_a_live_swap() {
    let shown = assert_prices_change_with_the_swap(&mut xtask("demo"));
    assert!(shown.contains("no restart"), "{shown}");
}

#[test]
fn without_a_server_the_demo_says_so_and_runs_in_memory() {
    let shown = assert_prices_change_with_the_swap(xtask("demo").env("NATS_SERVER", "no/such/server"));
    assert!(shown.contains("There is no nats-server"), "{shown}");
}

#[test]
fn an_unknown_task_is_a_wrong_call_and_lists_the_tasks() {
    let output = xtask("dmeo").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("demo"));
}
