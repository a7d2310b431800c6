//! The lists in `docs/compatibility.md` are the tables' own. `PULKDB_WRITE_DOCS=1` rewrites them.

use std::fs;

use pulkdb_query::{Filter, Update};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const MARKER: &str = "<!-- Generated from here on: PULKDB_WRITE_DOCS=1 cargo test compatibility -->\n";
const WIDTH: usize = 120;

fn section(title: &str, names: impl Iterator<Item = &'static str>) -> String {
    let mut names: Vec<_> = names.filter(|name| !name.starts_with("$_")).collect();
    names.sort_by_key(|name| name.to_lowercase());
    names.dedup();
    let mut lines = vec![String::new()];
    for name in names {
        match lines.last_mut().filter(|line| line.len() + name.len() + 3 <= WIDTH) {
            Some(line) => *line += &format!(" `{name}`"),
            None => lines.push(format!("`{name}`")),
        }
    }
    format!("\n### {title}\n\n{}\n", lines.join("\n").trim_start())
}

#[test]
fn the_page_lists_what_the_tables_hold() {
    let commands = |test_only| {
        pulkdb::dispatch::commands().filter(move |row| row.test_only == test_only).map(|row| row.name)
    };
    let sections = [
        section("Commands", commands(false)),
        section("Commands under `enableTestCommands`", commands(true)),
        section("Stages", pulkdb_pipeline::stage_names().chain(pulkdb::dispatch::server_stages())),
        section("Query operators", Filter::operator_names()),
        section("Update operators", Update::operator_names()),
        section("Expression operators", pulkdb_expression::operator_names()),
        section("Accumulators", pulkdb_expression::accumulator_names()),
        section("Window functions, besides the accumulators", pulkdb_pipeline::window_function_names()),
    ];
    let page = fs::read_to_string(PAGE).unwrap();
    let wanted = format!("{}{MARKER}{}", page.split(MARKER).next().unwrap(), sections.concat());
    if std::env::var_os("PULKDB_WRITE_DOCS").is_some() {
        fs::write(PAGE, &wanted).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == wanted, "docs/compatibility.md is out of date");
}
