//! The arithmetic of SCRAM (RFC 5802) as MongoDB uses it, for both ends of the exchange.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use pulkdb_value::{Code, Result, display, error};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Sha1,
    Sha256,
}

/// What a password gives for one salt.
pub struct Keys {
    /// Proves knowledge of the password. The server keeps only its hash.
    pub client: Vec<u8>,
    pub server: Vec<u8>,
}

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Sha1, Self::Sha256];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "SCRAM-SHA-1",
            Self::Sha256 => "SCRAM-SHA-256",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha1 => (hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, pbkdf2::PBKDF2_HMAC_SHA1),
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        }
    }

    pub fn hash_size(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    /// The password as the mechanism hashes it: MongoDB's old MD5 digest for SHA-1, SASLprep for SHA-256.
    pub fn prepare_password(self, user: &str, password: &str) -> Result<String> {
        match self {
            Self::Sha1 => Ok(display::hex(&Md5::digest(format!("{user}:mongo:{password}"))).to_lowercase()),
            Self::Sha256 => stringprep::saslprep(password).map(Into::into).map_err(|_| {
                error!(50692, "Error preflighting normalization: U_STRINGPREP_PROHIBITED_ERROR")
            }),
        }
    }

    /// Takes milliseconds, by design.
    pub fn derive_keys(self, prepared_password: &str, salt: &[u8], iterations: NonZeroU32) -> Keys {
        let mut salted = vec![0; self.hash_size()];
        pbkdf2::derive(self.algorithms().1, iterations, salt, prepared_password.as_bytes(), &mut salted);
        Keys { client: self.sign(&salted, "Client Key"), server: self.sign(&salted, "Server Key") }
    }

    pub fn stored_key(self, client_key: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), client_key).as_ref().to_vec()
    }

    /// The server's proof is the `transcript` signed with the server key.
    pub fn sign(self, key: &[u8], transcript: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), transcript.as_bytes()).as_ref().to_vec()
    }

    /// `transcript` is the bare first message, the server's answer and the final message up to the proof,
    /// joined by commas.
    pub fn client_proof(self, client_key: &[u8], transcript: &str) -> Vec<u8> {
        xor(client_key, &self.sign(&self.stored_key(client_key), transcript))
    }

    pub fn is_valid_proof(self, proof: &[u8], stored_key: &[u8], transcript: &str) -> bool {
        if proof.len() != self.hash_size() || stored_key.len() != self.hash_size() {
            return false;
        }
        let client_key = xor(proof, &self.sign(stored_key, transcript));
        // No early exit, so that the time taken says nothing about the key.
        xor(&self.stored_key(&client_key), stored_key).into_iter().fold(0, |all, byte| all | byte) == 0
    }
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

/// Unpredictable bytes, for salts and nonces.
pub fn random(size: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| error!(Code::InternalError, "the system gives no random numbers"))?;
    Ok(bytes)
}

pub fn encode(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// The value of one attribute in a message such as `r=nonce,s=salt,i=15000`.
pub fn attribute(message: &str, name: char) -> Option<&str> {
    message.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

pub fn escape_name(user: &str) -> String {
    user.replace('=', "=3D").replace(',', "=2C")
}

pub fn unescape_name(user: &str) -> String {
    user.replace("=2C", ",").replace("=3D", "=")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of RFC 7677.
    #[test]
    fn matches_the_published_exchange() {
        let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let salt = "W22ZaJ0SNY7soEsUEjb6gQ==";
        let transcript = format!("n=user,r=rOprNGfwEbeRWgbNEkqO,{nonce},s={salt},i=4096,c=biws,{nonce}");
        let mechanism = Mechanism::Sha256;
        let keys = mechanism.derive_keys("pencil", &decode(salt).unwrap(), NonZeroU32::new(4096).unwrap());

        let mut proof = mechanism.client_proof(&keys.client, &transcript);
        assert_eq!(encode(&proof), "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(
            encode(&mechanism.sign(&keys.server, &transcript)),
            "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
        );

        let stored = mechanism.stored_key(&keys.client);
        assert!(mechanism.is_valid_proof(&proof, &stored, &transcript));
        assert!(!mechanism.is_valid_proof(&[], &stored, &transcript));
        proof[31] ^= 1;
        assert!(!mechanism.is_valid_proof(&proof, &stored, &transcript));
    }
}
