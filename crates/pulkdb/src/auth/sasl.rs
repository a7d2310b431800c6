//! The server's side of SCRAM, and the credentials that it checks.

use std::num::NonZeroU32;

use pulkdb_value::{Code, Document, Error, Result, Row, doc, ensure, error};
use pulkdb_wire::scram::{self, Mechanism};

use super::directory::Directory;
use super::{Kind, Name, Rights};
use crate::client::Client;

const NONCE_SIZE: usize = 24;

/// What is stored in place of a password, which `prepared` is as [`Mechanism::prepare_password`] gives it.
pub fn credential(mechanism: Mechanism, prepared: &str, iterations: NonZeroU32) -> Result<Document> {
    // The salt and a four-byte block number fill one hash.
    let salt = scram::random(mechanism.hash_size() - 4)?;
    let keys = mechanism.derive_keys(prepared, &salt, iterations);
    Ok(doc! {
        "iterationCount": iterations.get() as i32,
        "salt": scram::encode(&salt),
        "storedKey": scram::encode(&mechanism.stored_key(&keys.client)),
        "serverKey": scram::encode(&keys.server),
    })
}

/// The mechanisms that a stored user has credentials for.
pub fn mechanisms(user: &Document) -> impl Iterator<Item = Mechanism> + use<> {
    let credentials = user.get("credentials").into_document().unwrap_or_default();
    Mechanism::ALL.into_iter().filter(move |mechanism| credentials.contains(mechanism.name()))
}

/// An exchange between two of its steps.
pub enum Conversation {
    AwaitingProof(Box<Challenge>),
    /// Older drivers end with an empty message.
    AwaitingFarewell,
}

pub struct Challenge {
    pub user: Name,
    pub mechanism: Mechanism,
    pub skip_farewell: bool,
    stored: Row,
    /// How the client's final message has to start: the channel binding and the nonce.
    expected: String,
    /// The first message of each side.
    transcript: String,
}

/// The reason is for the log. The client is told only that it failed.
fn refusal(reason: &str) -> Error {
    error!(Code::AuthenticationFailed, "{reason}")
}

impl Challenge {
    /// Answers the client's first message, `n,,n=NAME,r=NONCE`.
    pub fn open(
        directory: Directory,
        database: &str,
        mechanism: Mechanism,
        message: &str,
        skip_farewell: bool,
    ) -> Result<(Self, String)> {
        let malformed = || refusal("malformed first SCRAM message");
        let [binding @ ("n" | "y"), identity, bare] = message.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let name = scram::attribute(bare, 'n').filter(|_| bare.starts_with("n=")).ok_or_else(malformed)?;
        let nonce = scram::attribute(bare, 'r').filter(|nonce| !nonce.is_empty()).ok_or_else(malformed)?;
        if !identity.is_empty() && identity.strip_prefix("a=") != Some(name) {
            return Err(refusal("a user cannot act as another"));
        }

        let user = Name::new(&scram::unescape_name(name), database);
        let stored =
            directory.find(Kind::User, &user)?.ok_or_else(|| refusal(&format!("there is no user {user}")))?;
        let nonce = format!("r={nonce}{}", scram::encode(&scram::random(NONCE_SIZE)?));
        let expected = format!("c={},{nonce}", scram::encode(format!("{binding},{identity},").as_bytes()));
        let mut challenge =
            Self { user, mechanism, skip_farewell, stored, expected, transcript: String::new() };
        let (salt, iterations) =
            (scram::encode(&challenge.key("salt")?), challenge.credential().get("iterationCount"));
        let answer = format!("{nonce},s={salt},i={}", iterations.as_exact_i64().unwrap_or_default());
        challenge.transcript = format!("{bare},{answer}");
        Ok((challenge, answer))
    }

    /// Checks the client's proof and logs it in. Returns the server's own proof.
    pub fn close(&self, directory: Directory, client: &Client, message: &str) -> Result<String> {
        let (head, proof) =
            message.rsplit_once(",p=").ok_or_else(|| refusal("the final SCRAM message has no proof"))?;
        if !head
            .strip_prefix(&self.expected)
            .is_some_and(|extensions| extensions.is_empty() || extensions.starts_with(','))
        {
            return Err(refusal("the nonce or channel binding is not the one agreed"));
        }
        let transcript = format!("{},{head}", self.transcript);
        let proof = scram::decode(proof).unwrap_or_default();
        if !self.mechanism.is_valid_proof(&proof, &self.key("storedKey")?, &transcript) {
            return Err(refusal("the password is wrong"));
        }
        let same = |field, row: &Row| row.document.get_ref(field) == self.stored.document.get_ref(field);
        let current = directory
            .find(Kind::User, &self.user)?
            .filter(|row| same("userId", row) && same("credentials", row));
        let rights = Rights::of(
            directory,
            self.user.clone(),
            current.ok_or_else(|| refusal("the user changed meanwhile"))?,
        )?;
        ensure!(
            rights.admit(client.addresses),
            Code::AuthenticationFailed,
            "an authentication restriction is not met"
        );
        let signature = self.mechanism.sign(&self.key("serverKey")?, &transcript);
        client.login.enter(rights, directory.txn.position())?;
        Ok(format!("v={}", scram::encode(&signature)))
    }

    fn credential(&self) -> Document {
        let credentials = self.stored.document.get("credentials").into_document().unwrap_or_default();
        credentials.get(self.mechanism.name()).into_document().unwrap_or_default()
    }

    fn key(&self, field: &str) -> Result<Vec<u8>> {
        let key = self.credential().get_ref(field).as_str().and_then(scram::decode);
        key.ok_or_else(|| refusal(&format!("{} has no {} credentials", self.user, self.mechanism.name())))
    }
}
