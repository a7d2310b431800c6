//! `--metricsPort`: the numbers of `serverStatus` in Prometheus's text format.

use std::fmt::Write;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use pulkdb_value::{DocumentRef, ValueRef};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use tokio::runtime::Handle;

use super::counters::Timed;
use super::status::SECTIONS;
use crate::state::State;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_REQUEST: u64 = 16 * 1024;

pub fn start(server: &Arc<State>, port: u16, runtime: &Handle) -> io::Result<()> {
    let address = server.address.map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip());
    let listener = std::net::TcpListener::bind((address, port))?;
    listener.set_nonblocking(true)?;
    let _inside = runtime.enter();
    runtime.spawn(serve(TcpListener::from_std(listener)?, server.clone()));
    Ok(())
}

async fn serve(listener: TcpListener, server: Arc<State>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(tokio::spawn(tokio::time::timeout(PATIENCE, answer(stream, server.clone()))))
            }
            // Out of file descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut stream: TcpStream, server: Arc<State>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).take(2).eq(["GET", "/metrics"]) {
        true => ("200 OK", tokio::task::spawn_blocking(move || exposition(&server)).await?),
        false => ("404 Not Found", "The metrics are at /metrics.\n".to_owned()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}

fn exposition(server: &State) -> String {
    let totals = server.counters.totals();
    let mut text = format!("pulkdb_uptime_seconds {}\n", server.started.elapsed().as_secs());
    for (name, section) in SECTIONS {
        let name = if *name == "pulkdb" { "store" } else { name };
        write_numbers(
            &mut text,
            &format!("pulkdb_{name}"),
            section(server, &totals).without(&["commands"]).as_ref(),
        );
    }
    type Number = fn(&(Timed, i64)) -> f64;
    let families: [(_, Number); 3] = [
        ("total", |it| it.0.count as f64),
        ("failed_total", |it| it.1 as f64),
        ("seconds_total", |it| it.0.time.as_secs_f64()),
    ];
    for (family, number) in families {
        _ = writeln!(text, "# TYPE pulkdb_commands_{family} counter");
        totals.commands.iter().for_each(|(name, counts)| {
            _ = writeln!(text, "pulkdb_commands_{family}{{command=\"{name}\"}} {}", number(counts))
        });
    }
    text
}

fn write_numbers(text: &mut String, prefix: &str, fields: DocumentRef) {
    for (name, value) in fields.iter() {
        match value {
            ValueRef::Document(inner) => write_numbers(text, &format!("{prefix}_{name}"), inner),
            _ if value.is_number() => _ = writeln!(text, "{prefix}_{name} {value}"),
            _ => {}
        }
    }
}
