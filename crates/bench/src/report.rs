//! The results as a Markdown table.

use std::fs;

use pulkdb_testkit::format;
use pulkdb_value::Document;

use crate::Options;
use crate::trial::Measurement;
use crate::workloads::{Unit, Workload};

pub struct Row {
    pub workload: &'static Workload,
    /// The rounds of each server, pulkdb first. A server that failed has none.
    pub measurements: Vec<Vec<Measurement>>,
    pub faults: Vec<String>,
}

impl Row {
    pub fn new(workload: &'static Workload, servers: usize) -> Self {
        Self { workload, measurements: vec![Vec::new(); servers], faults: Vec::new() }
    }

    /// How many times better pulkdb is than its peer.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.peer()?.value / self.result(0)?.value)
    }

    pub fn falls_short(&self) -> bool {
        self.measurements.len() > 1 && self.ratio().is_none_or(|ratio| ratio < self.workload.target)
    }

    pub fn summary(&self) -> String {
        [self.cells(), self.faults.clone()].concat().join(" | ")
    }

    /// Medians, except for CPU time: its mean counts background work that falls into one round.
    fn result(&self, server: usize) -> Option<Measurement> {
        let rounds = &self.measurements[server];
        Some(Measurement {
            value: median(rounds.iter().map(|round| round.value).collect())?,
            cpu: rounds.iter().map(|round| Some(round.cpu? / rounds.len() as f64)).sum(),
            p99: median(rounds.iter().filter_map(|round| round.p99).collect()),
        })
    }

    /// The best mongod.
    fn peer(&self) -> Option<Measurement> {
        let peers = (1..self.measurements.len()).filter_map(|server| self.result(server));
        peers.min_by(|a, b| a.value.total_cmp(&b.value))
    }

    fn cells(&self) -> Vec<String> {
        let (name, show): (_, fn(f64) -> String) = match self.workload.unit {
            Unit::Time => (self.workload.name.to_owned(), duration),
            Unit::TimePer(unit) => (format!("{} (per {unit})", self.workload.name), duration),
            Unit::Bytes => (self.workload.name.to_owned(), megabytes),
        };
        let both = |figure: fn(Measurement) -> Option<f64>| {
            let figures = [self.result(0), self.peer()].into_iter().filter_map(|result| figure(result?));
            figures.map(duration).collect::<Vec<_>>().join(" / ")
        };
        let results = (0..self.measurements.len()).map(|server| self.result(server));
        let mut cells = vec![name];
        cells.extend(results.map(|result| result.map_or("failed".into(), |result| show(result.value))));
        cells.push(self.ratio().map(times).unwrap_or_default());
        cells.push(format!(
            "{}x{}",
            self.workload.target,
            if self.falls_short() { ", **missed**" } else { "" }
        ));
        cells.extend([both(|result| result.cpu), both(|result| result.p99)]);
        cells
    }
}

pub fn conditions(options: &Options) -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cache =
        options.cache.map_or("default caches".into(), |megabytes| format!("caches of {megabytes} MB"));
    let Options { documents, rounds, .. } = options;
    format!("{documents} documents, {cache}, medians of {rounds} rounds, on {cores} cores of {model}.")
}

pub fn table(servers: &[&str], rows: &[Row]) -> String {
    let headings =
        [&["Workload"], servers, &["Ratio", "Target", "Server CPU, ours / peer", "p99, ours / peer"]]
            .concat();
    let mut lines =
        vec![format!("| {} |", headings.join(" | ")), format!("|---|{}", "--:|".repeat(headings.len() - 1))];
    lines.extend(rows.iter().map(|row| format!("| {} |", row.cells().join(" | "))));

    let core: Vec<_> = rows.iter().filter(|row| row.workload.is_core).collect();
    let ratios: Vec<_> = core.iter().filter_map(|row| row.ratio()).collect();
    if let Some(mean) = geometric_mean(&ratios) {
        let (measured, all) = (ratios.len(), core.len());
        lines.push(format!("\nGeometric mean of {measured} of {all} core workloads: **{}**.", times(mean)));
    }
    for row in rows {
        lines.extend(row.faults.iter().map(|fault| format!("\n- {}: {fault}", row.workload.name)));
    }
    lines.join("\n")
}

/// The first place where two servers' answers differ.
pub fn difference(ours: &[Document], theirs: &[Document]) -> Option<String> {
    let show = |document: &Document| format(document).chars().take(400).collect::<String>();
    match ours.iter().zip(theirs).find(|(a, b)| a.as_bytes() != b.as_bytes()) {
        Some((a, b)) => Some(format!("`{}` against `{}`", show(a), show(b))),
        None => {
            (ours.len() != theirs.len()).then(|| format!("{} documents against {}", ours.len(), theirs.len()))
        }
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

fn geometric_mean(ratios: &[f64]) -> Option<f64> {
    (!ratios.is_empty())
        .then(|| (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp())
}

/// Rounded down, so that a ratio never looks as if it met a target that it missed.
pub fn times(ratio: f64) -> String {
    format!("{:.1}x", (ratio * 10.0).floor() / 10.0)
}

fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, name) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1e-9, "ns"));
    format!("{} {name}", three_digits(seconds / size))
}

fn megabytes(bytes: f64) -> String {
    format!("{} MB", three_digits(bytes / f64::from(1 << 20)))
}

fn three_digits(n: f64) -> String {
    format!("{n:.*}", usize::from(n < 100.0) + usize::from(n < 10.0))
}

#[cfg(test)]
mod tests {
    use pulkdb_testkit::parse;

    use super::*;
    use crate::workloads::FAMILIES;

    #[test]
    fn the_ratio_is_of_medians_against_the_better_peer() {
        let mut row = Row::new(&FAMILIES[0].1[0], 3);
        let rounds = [vec![1.0, 9.0, 2.0], vec![9.0, 9.0, 9.0], vec![4.0, 1.0, 6.0, 70.0]];
        row.measurements = rounds.map(|values| values.into_iter().map(Measurement::of).collect()).into();
        assert_eq!(row.ratio(), Some(2.5));
        row.measurements[0].clear();
        assert!(row.ratio().is_none() && row.falls_short());
    }

    #[test]
    fn answers_differ_by_type_and_by_count() {
        let (int, double) = ([parse("{n: 1}")], [parse("{n: 1.0}")]);
        assert_eq!(difference(&int, &int), None);
        assert_eq!(difference(&int, &double).unwrap(), "`{n: 1}` against `{n: 1.0}`");
        assert_eq!(difference(&int, &[]).unwrap(), "1 documents against 0");
    }

    #[test]
    fn figures_are_rounded_for_reading() {
        assert_eq!([duration(0.000_037_26), duration(1.5), times(1.99)], ["37.3 µs", "1.50 s", "1.9x"]);
        assert_eq!(geometric_mean(&[2.0, 8.0]).map(f64::round), Some(4.0));
    }
}
