//! One client's loop: read a request, run it on this thread, wait for what the reply needs, write it.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use pulkdb_value::{Code, error};
use pulkdb_wire::{Compressor, Envelope, Format, Incoming, Legacy, MAX_MESSAGE_SIZE, Message, Packet};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::intake::LARGE_MESSAGE;
use super::stream::{Socket, Stream};
use super::{legacy, step_aside};
use crate::client::{Addresses, Client};
use crate::commands::hello;
use crate::dispatch::{self, BeforeReply, Reply};
use crate::parameters::Parameter;
use crate::state::State;

/// Waking a core can cost more than a small request. So the server stays awake this long for a client that
/// has it to itself and has been this prompt.
const PROMPT: Duration = Duration::from_micros(80);
/// How many prompt requests in a row, with no other client's between them, show that.
const PROMPT_STREAK: u32 = 4;

/// A client's place on the server, given up when this is dropped.
pub struct Connection {
    pub state: Arc<State>,
    client: Arc<Client>,
    replies: i32,
    prompt_requests: u32,
}

impl Connection {
    /// `None` if the server has all the connections that it may.
    pub fn admit(state: &Arc<State>, socket: RawFd, addresses: Option<Addresses>) -> Option<Self> {
        let limit = state.config.max_connections;
        let Some(client) = state.clients.add(socket, addresses, limit) else {
            warn!(target: "network", limit, "Connection refused because there are too many open connections");
            return None;
        };
        let connection = Self { state: state.clone(), client, replies: 0, prompt_requests: 0 };
        connection.trace("Connection accepted");
        Some(connection)
    }

    pub async fn serve(mut self, socket: impl Socket) {
        let mut stream = Stream::new(socket, self.state.intake.seat());
        let error = loop {
            if let Err(error) = self.serve_request(&mut stream).await {
                break error;
            }
        };
        if !matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
        ) {
            self.report(error);
        }
    }

    /// Logs why the server is ending the connection.
    pub fn report(&self, error: impl Display) {
        info!(target: "network", %error, remote = self.client.remote(), connectionId = self.client.id, "Ending connection");
    }

    fn trace(&self, event: &str) {
        if self.state.parameters.is_on(Parameter::LogLevel) {
            debug!(target: "network", remote = self.client.remote(), connectionId = self.client.id, "{event}");
        }
    }

    /// A stranger gets no more room than a handshake needs.
    fn size_limit(&self) -> usize {
        match self.state.config.auth && !self.client.login.has_authenticated() {
            true => MAX_MESSAGE_SIZE
                .min(self.state.parameters.get(Parameter::PreAuthMaximumMessageSizeBytes) as usize),
            false => MAX_MESSAGE_SIZE,
        }
    }

    async fn next_frame(&mut self, stream: &mut Stream<impl Socket>) -> io::Result<Bytes> {
        let end = Instant::now() + PROMPT;
        if self.prompt_requests >= PROMPT_STREAK && crate::host::cores() > 1 {
            stream.watch(end).await?;
        }
        let frame = stream.read(|| self.size_limit()).await?;
        let is_alone = self.state.last_client.swap(self.client.id, Relaxed) == self.client.id;
        self.prompt_requests =
            if is_alone && Instant::now() < end { self.prompt_requests.saturating_add(1) } else { 0 };
        Ok(frame)
    }

    async fn serve_request(&mut self, stream: &mut Stream<impl Socket>) -> io::Result<()> {
        let frame = self.next_frame(stream).await?;
        stream.seat.admit(Packet::size_of(&frame).min(self.size_limit())).await;
        let packet = Packet::open(frame, self.size_limit()).map_err(io::Error::other)?;
        let enabled = |codec| codec == Compressor::Noop || self.state.config.compressors.contains(&codec);
        if !packet.compressor.is_none_or(enabled) {
            return Err(io::Error::other("the message uses a compressor that is not enabled"));
        }
        self.state.counters.bytes_in.add(packet.size());
        // Validating it takes too long to keep other connections waiting.
        if packet.size() >= LARGE_MESSAGE {
            step_aside();
        }
        let mut envelope =
            Envelope { response_to: packet.request_id, compressor: packet.compressor, ..Envelope::default() };
        let mut message = match packet.parse() {
            Ok(Incoming::Message(message)) => Ok(message),
            Ok(Incoming::Legacy(request)) => {
                return Box::pin(self.serve_legacy(stream, request, envelope)).await;
            }
            Err(error) if packet.is_legacy() => return Err(io::Error::other(error)),
            Err(error) => Err(error),
        };
        // An exhaust request is answered as if the client had sent its follow-ups.
        loop {
            let reply = match &message {
                Ok(message) => self.run(stream, message).await?,
                Err(error) => Reply::failure(error),
            };
            if packet.more_to_come() {
                return Ok(());
            }
            let next =
                message.ok().filter(|_| packet.exhaust_allowed()).and_then(|last| follow_up(last, &reply));
            envelope.request_id = self.next_reply_id();
            envelope.format = Format::Message {
                checksum: packet.has_checksum(),
                more_to_come: next.is_some(),
                exhaust_allowed: false,
            };
            let frame = envelope.frame(&reply.document, &reply.trailer);
            drop(reply);
            self.state.counters.bytes_out.add(frame.pieces().remaining());
            stream.write(&frame).await?;
            let Some(next) = next else { return Ok(()) };
            (message, envelope.response_to) = (Ok(next), envelope.request_id);
        }
    }

    async fn serve_legacy(
        &mut self,
        stream: &mut Stream<impl Socket>,
        request: Legacy,
        mut envelope: Envelope,
    ) -> io::Result<()> {
        envelope.request_id = self.next_reply_id();
        let frame = match request {
            Legacy::Query { namespace, query } => match legacy::command(&namespace, &query) {
                Ok(message) => legacy::command_reply(envelope, &self.run(stream, &message).await?),
                Err(error) => legacy::failure(envelope, error.code(), error.message()),
            },
            Legacy::GetMore { namespace, batch_size, cursor_id } => {
                let message = legacy::get_more(&namespace, batch_size, cursor_id);
                legacy::batch_reply(envelope, &self.run(stream, &message).await?)
            }
            Legacy::KillCursors(ids) => {
                for message in ids.into_iter().filter_map(|id| legacy::kill_cursor(&self.state, id)) {
                    self.run(stream, &message).await?;
                }
                return Ok(());
            }
        };
        stream.write(&frame).await
    }

    fn next_reply_id(&mut self) -> i32 {
        self.replies = self.replies.wrapping_add(1);
        self.replies
    }

    /// Runs a command. The waits that need no thread happen here.
    async fn run(&self, stream: &mut Stream<impl Socket>, message: &Message) -> io::Result<Reply> {
        let mut reply = dispatch::run(&self.state, &self.client, message);
        match reply.before {
            BeforeReply::Nothing => {}
            BeforeReply::Disconnect => return Err(ErrorKind::ConnectionReset.into()),
            BeforeReply::Durable(position) => {
                let (done, outcome) = oneshot::channel();
                self.state.store.when_durable(position, Box::new(|result| drop(done.send(result))));
                let failure = match outcome.await {
                    Ok(result) => result.err().map(pulkdb_engine::storage_error),
                    Err(_) => Some(error!(Code::ShutdownInProgress, "the server is shutting down")),
                };
                if let Some(error) = failure {
                    reply.trailer =
                        reply.trailer.with("writeConcernError", dispatch::write_concern_error(&error));
                }
            }
            BeforeReply::TopologyChange { counter, patience, primary_field } => {
                tokio::select! {
                    _ = tokio::time::timeout(patience, self.state.topology.changed_since(counter)) => {}
                    () = stream.closed() => return Err(ErrorKind::UnexpectedEof.into()),
                }
                match hello::describe(&self.state, &self.client, primary_field) {
                    Ok(description) => reply.document = description,
                    Err(error) => reply = Reply::failure(&error),
                }
            }
        }
        Ok(reply)
    }
}

/// The request that a client would send after this reply, if it is one that streams.
fn follow_up(mut message: Message, reply: &Reply) -> Option<Message> {
    if !reply.succeeded() {
        return None;
    }
    let command = message.body.names().next()?;
    if command == "getMore" {
        return reply.document.get_ref("cursor").as_document()?.get("id").is_truthy().then_some(message);
    }
    let version = reply.document.get("topologyVersion");
    if version.is_missing() || !message.body.contains("maxAwaitTimeMS") {
        return None;
    }
    message.body = message.body.without(&["client"]).with("topologyVersion", version);
    Some(message)
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.state.clients.remove(&self.client);
        self.trace("Connection ended");
    }
}
