//! Sends encoded requests over several connections from one thread.
//!
//! The client shares the machine with the server, so it does next to nothing while the clock runs:
//! replies are kept as bytes and looked at afterwards.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use pulkdb_testkit::{Client, Request, Result, batch_of, check_reply, parse_reply};
use pulkdb_value::{Document, doc};

/// The answer to one request in this many is compared between the servers.
const SAMPLE: usize = 16;
/// Every reply up to this size is checked for errors, which are never larger.
const SMALL_REPLY: usize = 2048;
/// Where a reply that has no cursor says what was found or counted.
const ANSWER_FIELDS: [&str; 4] = ["n", "nModified", "values", "value"];

pub struct Traffic {
    clients: Vec<Client>,
    /// Each with the index of its request.
    replies: Vec<(usize, Vec<u8>)>,
    latencies: Vec<Duration>,
}

impl Traffic {
    pub fn connect(port: u16, connections: usize) -> Result<Self> {
        let connect = |_| {
            let mut client = Client::connect(port)?;
            client.run("admin", &doc! { "ping": 1 })?;
            Ok(client)
        };
        let clients = (0..connections).map(connect).collect::<Result<_>>()?;
        Ok(Self { clients, replies: Vec::new(), latencies: Vec::new() })
    }

    /// Each connection takes the next request as soon as it has its reply.
    pub fn send(&mut self, requests: &[Request]) -> Result<()> {
        self.replies.reserve(requests.len());
        self.latencies.reserve(requests.len());
        let mut waiting = requests.iter().enumerate();
        let mut send_next = |client: &mut Client| {
            let Some((index, request)) = waiting.next() else { return Ok(None) };
            let sent = Instant::now();
            client.send(request).map(|()| Some((index, sent)))
        };
        let mut in_flight = self.clients.iter_mut().map(&mut send_next).collect::<Result<Vec<_>>>()?;

        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(self.clients.len()));
        for (connection, client) in self.clients.iter().enumerate() {
            let socket = client.socket().as_raw_fd();
            poll.registry().register(&mut SourceFd(&socket), Token(connection), Interest::READABLE)?;
        }
        let mut unanswered = requests.len();
        while unanswered > 0 {
            poll.poll(&mut events, Some(Duration::from_secs(300)))?;
            if events.is_empty() {
                return Err("no reply within five minutes".into());
            }
            for Token(connection) in events.iter().map(|event| event.token()) {
                let Some((index, sent)) = in_flight[connection] else { continue };
                let client = &mut self.clients[connection];
                let reply = client.receive_bytes()?;
                self.latencies.push(sent.elapsed());
                if reply.len() <= SMALL_REPLY || index.is_multiple_of(SAMPLE) {
                    self.replies.push((index, reply.to_vec()));
                }
                in_flight[connection] = send_next(client)?;
                unanswered -= 1;
            }
        }
        Ok(())
    }

    /// `None` with too few requests for it to mean anything.
    pub fn p99(&mut self) -> Option<Duration> {
        let count = self.latencies.len();
        (count >= 100).then(|| *self.latencies.select_nth_unstable(count * 99 / 100).1)
    }

    /// Fails if any request did. Returns what the sampled ones found or counted, in request order.
    pub fn into_answers(mut self) -> Result<Vec<Document>> {
        self.replies.sort_by_key(|(index, _)| *index);
        let mut answers = Vec::new();
        for (index, bytes) in self.replies {
            let reply = check_reply(parse_reply(bytes)?)?;
            if index.is_multiple_of(SAMPLE) {
                answers.extend(answers_in(&reply));
            }
        }
        Ok(answers)
    }
}

pub fn answers_in(reply: &Document) -> Vec<Document> {
    match reply.contains("cursor") {
        true => batch_of(reply),
        false => vec![ANSWER_FIELDS.into_iter().map(|name| (name, reply.get(name))).collect()],
    }
}

#[cfg(test)]
mod tests {
    use pulkdb_testkit::parse;

    use super::*;

    #[test]
    fn an_answer_is_what_was_found_or_counted() {
        for field in ["n", "nModified", "values", "value"] {
            let answers = |rest| answers_in(&parse(&format!("{{ok: 1, {field}: {rest}}}")));
            assert_ne!(answers("1"), answers("2"), "{field}");
            assert_eq!(answers("1"), answers("1, operationTime: Timestamp(1, 1)"));
        }
    }
}
