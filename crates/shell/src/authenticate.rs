//! The client's side of SCRAM.

use std::num::NonZeroU32;

use pulkdb_value::{Binary, Code, Document, Result, Value, doc, ensure, error};
use pulkdb_wire::scram::{self, Mechanism};

use crate::connection::Connection;

/// RFC 7677's least, and a most that keeps a faulty server from taking minutes of the client's time.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=100_000_000;

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub source: Option<String>,
    pub mechanism: Option<String>,
}

impl Login {
    pub fn authenticate(&self, connection: &mut Connection, default_source: &str) -> Result<()> {
        let (user, password) = self
            .user
            .as_ref()
            .zip(self.password.as_ref())
            .ok_or_else(|| error!(Code::BadValue, "a user name and a password are both needed"))?;
        let source = self.source.as_deref().unwrap_or(default_source);
        let mechanism = match &self.mechanism {
            Some(name) => Mechanism::named(name)
                .ok_or_else(|| error!(Code::BadValue, "the mechanism {name} is not supported"))?,
            None => best_mechanism(connection, &format!("{source}.{user}"))?,
        };
        let nonce = scram::encode(&scram::random(24)?);
        let first = format!("n={},r={nonce}", scram::escape_name(user));
        let start = doc! {
            "saslStart": 1,
            "mechanism": mechanism.name(),
            "payload": Binary::new(0, format!("n,,{first}").as_bytes()),
            "options": doc! { "skipEmptyExchange": true },
        };
        let reply = connection.run(source, &start)?;
        let challenge = payload(&reply);
        let (nonce, salt, iterations) = read_challenge(&challenge, &nonce)
            .ok_or_else(|| error!(Code::AuthenticationFailed, "the server's SCRAM challenge is not valid"))?;

        let keys = mechanism.derive_keys(&mechanism.prepare_password(user, password)?, &salt, iterations);
        let transcript = format!("{first},{challenge},c=biws,r={nonce}");
        let proof = format!(
            "c=biws,r={nonce},p={}",
            scram::encode(&mechanism.client_proof(&keys.client, &transcript))
        );
        let next = doc! { "saslContinue": 1, "conversationId": reply.get("conversationId"), "payload": Binary::new(0, proof.as_bytes()) };
        let signature =
            scram::attribute(&payload(&connection.run(source, &next)?), 'v').and_then(scram::decode);
        ensure!(
            signature == Some(mechanism.sign(&keys.server, &transcript)),
            Code::AuthenticationFailed,
            "the server did not prove that it knows the password"
        );
        Ok(())
    }
}

fn best_mechanism(connection: &mut Connection, user: &str) -> Result<Mechanism> {
    let offered = connection
        .run("admin", &doc! { "isMaster": 1, "saslSupportedMechs": user })?
        .get("saslSupportedMechs");
    let only_sha1 = offered.as_array().is_some_and(|names| names.iter().eq([Mechanism::Sha1.name().into()]));
    Ok(if only_sha1 { Mechanism::Sha1 } else { Mechanism::Sha256 })
}

fn payload(reply: &Document) -> String {
    match reply.get("payload") {
        Value::Binary(payload) => String::from_utf8_lossy(payload.data()).into_owned(),
        _ => String::new(),
    }
}

/// The joint nonce, which must extend ours, the salt and the iteration count.
fn read_challenge<'a>(challenge: &'a str, ours: &str) -> Option<(&'a str, Vec<u8>, NonZeroU32)> {
    let nonce = scram::attribute(challenge, 'r').filter(|nonce| nonce.starts_with(ours))?;
    let iterations =
        scram::attribute(challenge, 'i')?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
    Some((nonce, scram::decode(scram::attribute(challenge, 's')?)?, NonZeroU32::new(iterations)?))
}
