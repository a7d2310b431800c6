//! One blocking connection to one server.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use pulkdb_value::{Code, Document, Error, Result, bail, doc, ensure, error};
use pulkdb_wire::{Envelope, Incoming, MAX_MESSAGE_SIZE, Packet, frame_length};

use crate::address::{Address, Host};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    pub host: Host,
    requests: i32,
}

impl Connection {
    /// Connects to the first host that answers, and authenticates if the address has a user.
    pub fn open(address: &Address) -> Result<Self> {
        let mut attempt = Err(error!(Code::HostUnreachable, "the address has no host"));
        for host in address.hosts() {
            attempt = attempt.or_else(|_| Self::greet(host, address));
        }
        let mut connection = attempt?;
        if address.login.user.is_some() {
            address.login.authenticate(&mut connection, address.database.as_deref().unwrap_or("admin"))?;
        }
        Ok(connection)
    }

    /// The timeout covers the handshake, so that a server which accepts and then hangs fails a health check.
    fn greet(host: Host, address: &Address) -> Result<Self> {
        let failed = |fault| network_error(&host, fault);
        let timeout = address.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        if host.name.starts_with('/') {
            let socket = UnixStream::connect(&host.name).map_err(failed)?;
            socket.set_read_timeout(Some(timeout)).map_err(failed)?;
            let connection = Self::handshake(Box::new(socket.try_clone().map_err(failed)?), &host, address)?;
            socket.set_read_timeout(None).map_err(failed)?;
            return Ok(connection);
        }
        let socket = dial(&host, timeout).map_err(failed)?;
        let stream = address.tls.wrap(socket.try_clone().map_err(failed)?, &host.name)?;
        let connection = Self::handshake(stream, &host, address)?;
        socket.set_read_timeout(None).map_err(failed)?;
        Ok(connection)
    }

    fn handshake(stream: Box<dyn Stream>, host: &Host, address: &Address) -> Result<Self> {
        let client = doc! {
            "application": doc! { "name": address.app_name.as_deref().unwrap_or("pulkdb shell") },
            "driver": doc! { "name": "pulkdb shell", "version": env!("CARGO_PKG_VERSION") },
            "os": doc! { "type": std::env::consts::OS },
        };
        let mut connection = Self { stream, host: host.clone(), requests: 0 };
        connection.run("admin", &doc! { "isMaster": 1, "client": client })?;
        Ok(connection)
    }

    /// The server's reply, whatever it says.
    pub fn send(&mut self, database: &str, command: &Document) -> Result<Document> {
        self.requests = self.requests.wrapping_add(1);
        let request = Envelope { request_id: self.requests, ..Envelope::default() }
            .frame(command, &doc! { "$db": database });
        let failed = |fault| network_error(&self.host, fault);
        let mut prefix = [0; 4];
        self.stream
            .write_all(&request.to_vec())
            .and_then(|()| self.stream.read_exact(&mut prefix))
            .map_err(failed)?;
        let mut frame = prefix.to_vec();
        frame.resize(frame_length(prefix, MAX_MESSAGE_SIZE)?, 0);
        self.stream.read_exact(&mut frame[4..]).map_err(failed)?;
        match Packet::open(frame.into(), MAX_MESSAGE_SIZE)?.parse()? {
            Incoming::Message(reply) => Ok(reply.body),
            _ => bail!(Code::ProtocolError, "{} did not reply with OP_MSG", self.host),
        }
    }

    /// The reply to a command that has to succeed.
    pub fn run(&mut self, database: &str, command: &Document) -> Result<Document> {
        let reply = self.send(database, command)?;
        let (code, message) = (reply.get_ref("code").as_exact_i32(), reply.get_ref("errmsg").as_str());
        ensure!(
            reply.get_ref("ok").is_truthy(),
            code.map_or(Code::UnknownError, Code),
            "{}",
            message.unwrap_or_default()
        );
        Ok(reply)
    }
}

fn dial(host: &Host, timeout: Duration) -> io::Result<TcpStream> {
    let mut attempt = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (host.name.as_str(), host.port()).to_socket_addrs()? {
        attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = attempt?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    Ok(socket)
}

fn network_error(host: &Host, fault: io::Error) -> Error {
    match fault.kind() {
        io::ErrorKind::ConnectionRefused => error!(Code::HostUnreachable, "connect ECONNREFUSED {host}"),
        io::ErrorKind::UnexpectedEof => error!(Code::HostUnreachable, "connection to {host} closed"),
        io::ErrorKind::WouldBlock => error!(Code::HostUnreachable, "connection to {host} timed out"),
        _ => error!(Code::HostUnreachable, "connection to {host} failed: {fault}"),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_silent_server_on_a_unix_socket_times_out() {
        let path = format!("/tmp/pulkdb-shell-{}.sock", std::process::id());
        let _silent = UnixListener::bind(&path).unwrap();
        let address = Address::parse(&format!("mongodb://{}/?connectTimeoutMS=50", path.replace('/', "%2F")));
        let fault = Connection::open(&address.unwrap()).err().unwrap();
        std::fs::remove_file(&path).unwrap();
        assert_eq!(fault.message(), format!("connection to {path} timed out"));
    }
}
