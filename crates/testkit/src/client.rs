//! A blocking OP_MSG client. It shares no framing code with the server that it tests.

use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use pulkdb_value::{Document, Value, doc, error};

use crate::Result;

const OP_MSG: u32 = 2013;
/// Length, request id, the id responded to, opcode, flags, and the kind of the first section.
const PREFIX_SIZE: usize = 21;
const MAX_MESSAGE_SIZE: usize = 48_000_000;
/// A server that hangs fails the test instead of stalling it.
const TIMEOUT: Duration = Duration::from_secs(120);

/// An encoded command, which can be sent any number of times.
#[derive(Clone)]
pub struct Request(Vec<u8>);

impl Request {
    pub fn new(database: &str, command: &Document) -> Self {
        let mut bytes = vec![0; PREFIX_SIZE];
        bytes[12..16].copy_from_slice(&OP_MSG.to_le_bytes());
        bytes.extend_from_slice(command.with("$db", database).as_bytes());
        set_length(&mut bytes);
        Self(bytes)
    }

    /// Adds a document sequence, which is how drivers send the documents of a write.
    pub fn with_sequence(mut self, name: &str, documents: &[Document]) -> Self {
        self.0.push(1);
        let start = self.0.len();
        self.0.extend_from_slice(&[&[0; 4], name.as_bytes(), &[0]].concat());
        documents.iter().for_each(|document| self.0.extend_from_slice(document.as_bytes()));
        set_length(&mut self.0[start..]);
        set_length(&mut self.0);
        self
    }

    pub fn insert(database: &str, collection: &str, documents: &[Document]) -> Self {
        Self::new(database, &doc! { "insert": collection }).with_sequence("documents", documents)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

fn set_length(bytes: &mut [u8]) {
    let length = bytes.len() as u32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
}

/// One connection to a server on this machine.
pub struct Client {
    stream: BufReader<TcpStream>,
    reply: Vec<u8>,
}

impl Client {
    pub fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { stream: BufReader::new(stream), reply: Vec::new() })
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        Ok(self.stream.get_mut().write_all(&request.0)?)
    }

    /// The BSON of the next reply, not looked at.
    pub fn receive_bytes(&mut self) -> Result<&[u8]> {
        let mut prefix = [0; PREFIX_SIZE];
        self.stream.read_exact(&mut prefix).map_err(|error| format!("no reply from the server: {error}"))?;
        let length = u32::from_le_bytes(prefix[..4].try_into()?) as usize;
        if !(PREFIX_SIZE..=MAX_MESSAGE_SIZE).contains(&length) || prefix[12..16] != OP_MSG.to_le_bytes() {
            return Err(format!("the reply is not an OP_MSG: {prefix:?}").into());
        }
        self.reply.resize(length - PREFIX_SIZE, 0);
        self.stream.read_exact(&mut self.reply)?;
        Ok(&self.reply)
    }

    pub fn receive(&mut self) -> Result<Document> {
        parse_reply(self.receive_bytes()?.to_vec())
    }

    /// The reply, whether or not it says `ok: 1`.
    pub fn exchange(&mut self, request: &Request) -> Result<Document> {
        self.send(request)?;
        self.receive()
    }

    /// The reply to a command, whether or not it says `ok: 1`.
    pub fn reply(&mut self, database: &str, command: &Document) -> Result<Document> {
        self.exchange(&Request::new(database, command))
    }

    /// The reply to a command that must succeed, its writes included.
    pub fn run(&mut self, database: &str, command: &Document) -> Result<Document> {
        Ok(check_reply(self.reply(database, command)?)?)
    }

    pub fn insert(&mut self, database: &str, collection: &str, documents: &[Document]) -> Result<()> {
        check_reply(self.exchange(&Request::insert(database, collection, documents))?)?;
        Ok(())
    }

    /// Every document of the cursor that a command opens.
    pub fn query(&mut self, database: &str, command: &Document) -> Result<Vec<Document>> {
        let (documents, last_reply) = self.drain(database, command)?;
        check_reply(last_reply)?;
        Ok(documents)
    }

    /// Runs a command and reads its cursor, if any, to the end, or until a tailable one has nothing
    /// more for now. Returns the documents and the last reply, which may be an error.
    pub fn drain(&mut self, database: &str, command: &Document) -> Result<(Vec<Document>, Document)> {
        let mut reply = self.reply(database, command)?;
        let mut documents = batch_of(&reply);
        while let Value::Document(cursor) = reply.get("cursor")
            && let Value::Long(id) = cursor.get("id")
            && id != 0
        {
            let namespace = cursor.get_ref("ns").as_str().and_then(|namespace| namespace.split_once('.'));
            let (database, collection) = namespace.ok_or("the cursor has no namespace")?;
            let get_more = doc! {
                "getMore": id,
                "collection": collection,
                "lsid": command.get("lsid"),
                "txnNumber": command.get("txnNumber"),
                "autocommit": command.get("autocommit"),
            };
            reply = self.reply(database, &get_more)?;
            let batch = batch_of(&reply);
            if batch.is_empty() {
                break;
            }
            documents.extend(batch);
        }
        Ok((documents, reply))
    }
}

/// Validates what [`Client::receive_bytes`] returned.
pub fn parse_reply(bytes: Vec<u8>) -> Result<Document> {
    Ok(Document::parse(bytes.into())?)
}

/// The documents in a reply's cursor.
pub fn batch_of(reply: &Document) -> Vec<Document> {
    let cursor = reply.get("cursor").into_document().unwrap_or_default();
    let batch = cursor.get("firstBatch").into_array().or_else(|| cursor.get("nextBatch").into_array());
    batch.unwrap_or_default().iter().filter_map(Value::into_document).collect()
}

/// Turns a failed command, its first write error or its write concern error into an error.
pub fn check_reply(reply: Document) -> pulkdb_value::Result<Document> {
    let failure = match reply.get("writeErrors") {
        _ if !reply.get("ok").is_truthy() => Some(reply.clone()),
        Value::Array(errors) => errors.get(0).into_document(),
        _ => reply.get("writeConcernError").into_document(),
    };
    let Some(failure) = failure else { return Ok(reply) };
    let code = if let Value::Int(code) = failure.get("code") { code } else { 0 };
    let details = failure.without(&["ok", "code", "codeName", "errmsg"]);
    Err(error!(code, "{}", failure.get_ref("errmsg").as_str().unwrap_or_default()).with_details(details))
}
