//! Loading with MongoDB's database tools, 6.5 rows for each document of the run: 1,300,000 by default.
//! The tools take much of the time themselves, so the target is only to be no slower.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;

use pulkdb_testkit::Result;
use pulkdb_value::{Document, doc};

use super::Deployment::Fresh;
use super::Workload;
use crate::data;
use crate::trial::{DATABASE, Measurement, Trial, aggregate};

pub static WORKLOADS: &[Workload] = &[
    Workload::new("mongoimport", import).per("row").target(1.0).on(Fresh).slow(),
    Workload::new("mongorestore", restore).per("row").target(1.0).on(Fresh).slow(),
];

fn import(trial: &mut Trial) -> Result<Measurement> {
    load(trial, "mongoimport", "rows.json", |row| {
        let fields = row.iter().map(|(name, value)| format!("\"{name}\": {value}"));
        format!("{{{}}}\n", fields.collect::<Vec<_>>().join(", ")).into_bytes()
    })
}

fn restore(trial: &mut Trial) -> Result<Measurement> {
    load(trial, "mongorestore", "rows.bson", |row| row.as_bytes().to_vec())
}

fn load(
    trial: &mut Trial,
    tool: &str,
    file_name: &str,
    encode: fn(&Document) -> Vec<u8>,
) -> Result<Measurement> {
    let rows = trial.documents() * 13 / 2;
    let directory = tempfile::tempdir()?;
    let path = directory.path().join(file_name);
    let mut file = BufWriter::new(File::create(&path)?);
    for n in 0..rows {
        let random = &mut data::random_for(n);
        let row = doc! { "_id": n, "receipt": data::receipt(n), "total": random.i32(0..1000), "note": data::sentence(random, 6) };
        file.write_all(&encode(&row))?;
    }
    file.flush()?;

    let mut command = Command::new(trial.options.tools.clone().unwrap_or_default().join(tool));
    let port = trial.server.process.port().to_string();
    command
        .args(["--host", "127.0.0.1", "--port", &port, "--db", DATABASE, "--collection", "rows"])
        .arg(path);
    let measurement = trial.time(|_| match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).into()),
        Err(error) => Err(format!("cannot run {tool} (--tools says where it is): {error}").into()),
    })?;
    trial.compare(&aggregate("rows", "[{$group: {_id: null, rows: {$sum: 1}, total: {$sum: '$total'}}}]"))?;
    Ok(measurement.per(rows))
}
