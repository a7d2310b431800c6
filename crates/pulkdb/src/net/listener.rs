//! Binding addresses and accepting connections.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::connection::Connection;
use super::{departures, tls};
use crate::client::Addresses;
use crate::config::Config;
use crate::server::StartError;
use crate::state::State;

const BACKLOG: i32 = 4096;
/// After this long without traffic the kernel checks that the client is still there.
const KEEPALIVE: Duration = Duration::from_secs(300);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Addresses that are bound, and refuse connections until [`Sockets::serve`].
#[derive(Default)]
pub struct Sockets {
    tcp: Vec<(Socket, SocketAddr)>,
    unix: Vec<(Socket, SocketFile)>,
    port: u16,
    tls: Option<TlsAcceptor>,
}

/// The path of a Unix socket, removed when it is no longer served.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Sockets {
    pub fn bind(config: &Config) -> Result<Self, StartError> {
        let tls = config.tls.as_ref().map(tls::acceptor).transpose().map_err(StartError::Config)?;
        let mut sockets = Self { port: config.port, tls, ..Self::default() };
        for name in &config.bind {
            match name.starts_with('/') {
                true => sockets.bind_path(name.into())?,
                false => sockets.bind_host(name)?,
            }
        }
        if let Some(directory) = &config.socket_directory {
            sockets.bind_path(directory.join(format!("mongodb-{}.sock", sockets.port)))?;
        }
        if sockets.tcp.is_empty() && sockets.unix.is_empty() {
            return Err(StartError::Config(
                "there is no address to listen on; give one with --bind_ip".into(),
            ));
        }
        // An address that other machines can reach says more about the server than loopback does.
        sockets.tcp.sort_by_key(|(_, address)| address.ip().is_loopback());
        Ok(sockets)
    }

    fn bind_host(&mut self, name: &str) -> Result<(), StartError> {
        let host = name.trim_matches(['[', ']']);
        let mut addresses =
            Vec::from_iter((host, 0).to_socket_addrs().map_err(|error| cannot_listen(name, error))?);
        addresses.sort();
        let has_ipv4 = addresses.iter().any(SocketAddr::is_ipv4);
        for mut address in addresses {
            address.set_port(self.port);
            if self.tcp.iter().any(|(_, bound)| *bound == address) {
                continue;
            }
            match bind_tcp(address) {
                Ok((socket, bound)) => {
                    self.port = bound.port();
                    self.tcp.push((socket, bound));
                }
                // `localhost` also names ::1 in containers that have no IPv6.
                Err(error) if address.is_ipv6() && has_ipv4 && error.kind() != ErrorKind::AddrInUse => {}
                Err(error) => return Err(cannot_listen(address, error)),
            }
        }
        Ok(())
    }

    fn bind_path(&mut self, path: PathBuf) -> Result<(), StartError> {
        let socket = bind_unix(&path).map_err(|error| cannot_listen(path.display(), error))?;
        self.unix.push((socket, SocketFile(path)));
        Ok(())
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.tcp.first().map(|(_, address)| *address)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn uri(&self, config: &Config) -> String {
        let Some(mut address) = self.address() else {
            let path = self.unix.first().map_or_default(|(_, file)| file.0.to_string_lossy());
            return format!("mongodb://{}", path.replace('%', "%25").replace('/', "%2F"));
        };
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let options =
            [(config.replica_set.is_some(), "directConnection=true"), (config.tls.is_some(), "tls=true")];
        let options =
            Vec::from_iter(options.into_iter().filter_map(|(applies, option)| applies.then_some(option)));
        format!("mongodb://{address}{}{}", if options.is_empty() { "" } else { "/?" }, options.join("&"))
    }

    pub fn serve(self, state: &Arc<State>, runtime: &Handle) -> Result<(), StartError> {
        let _inside = runtime.enter();
        runtime.spawn(departures::watch(state.clone()));
        for (socket, address) in self.tcp {
            let listener = listen(socket).and_then(|socket| TcpListener::from_std(socket.into()));
            let listener = listener.map_err(|error| cannot_listen(address, error))?;
            runtime.spawn(accept_tcp(listener, state.clone(), self.tls.clone()));
        }
        for (socket, file) in self.unix {
            let listener = listen(socket).and_then(|socket| UnixListener::from_std(socket.into()));
            let listener = listener.map_err(|error| cannot_listen(file.0.display(), error))?;
            runtime.spawn(accept_unix(listener, state.clone(), file));
        }
        Ok(())
    }
}

fn cannot_listen(address: impl fmt::Display, error: io::Error) -> StartError {
    StartError::Listen(match error.kind() {
        // Test harnesses look for this phrase.
        ErrorKind::AddrInUse => {
            format!(
                "cannot listen on {address}: Address already in use; stop the other server or choose another --port"
            )
        }
        _ => format!("cannot listen on {address}: {error}; check --bind_ip and --port"),
    })
}

/// Accepted sockets inherit the options.
fn bind_tcp(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        // Left by a server that was killed.
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    Ok(socket)
}

fn listen(socket: Socket) -> io::Result<Socket> {
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

async fn accept_tcp(listener: TcpListener, state: Arc<State>, tls: Option<TlsAcceptor>) {
    loop {
        let (stream, client) = keep_trying(|| listener.accept()).await;
        let Ok(server) = stream.local_addr() else { continue };
        let Some(connection) =
            Connection::admit(&state, stream.as_raw_fd(), Some(Addresses { client, server }))
        else {
            continue;
        };
        match &tls {
            None => tokio::spawn(connection.serve(stream)),
            Some(tls) => tokio::spawn(serve_tls(connection, stream, tls.clone())),
        };
    }
}

async fn accept_unix(listener: UnixListener, state: Arc<State>, _file: SocketFile) {
    loop {
        let (stream, _) = keep_trying(|| listener.accept()).await;
        if let Some(connection) = Connection::admit(&state, stream.as_raw_fd(), None) {
            tokio::spawn(connection.serve(stream));
        }
    }
}

/// Accepting fails while the process is out of files or memory, which passes.
async fn keep_trying<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) => warn!(target: "network", %error, "Failed to accept a connection"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn serve_tls(connection: Connection, stream: TcpStream, acceptor: TlsAcceptor) {
    let required = connection.state.config.tls.as_ref().is_some_and(|tls| tls.required);
    let offered = match timeout(TLS_HANDSHAKE_TIMEOUT, tls::is_offered(&stream)).await {
        Ok(Ok(Some(offered))) => offered,
        // A health check that only opens the port.
        _ => return,
    };
    match (offered, required) {
        (false, false) => connection.serve(stream).await,
        (false, true) => connection.report("the server accepts only TLS connections"),
        (true, _) => match timeout(TLS_HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => connection.serve(stream).await,
            Ok(Err(error)) => connection.report(error),
            Err(_) => connection.report("the TLS handshake timed out"),
        },
    }
}
