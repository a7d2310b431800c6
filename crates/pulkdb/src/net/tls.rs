//! TLS by rustls, from PEM files as mongod takes them.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{InconsistentKeys, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::config::{ClientCertificates, Tls};

pub fn acceptor(tls: &Tls) -> Result<TlsAcceptor, String> {
    let identity = identity(&tls.certificate_key_file)?;
    let versions: Vec<_> = [(&TLS13, tls.version_1_3), (&TLS12, tls.version_1_2)]
        .into_iter()
        .filter_map(|(version, enabled)| enabled.then_some(version))
        .collect();
    let verifier = match &tls.client_certificates {
        Some(clients) => client_verifier(clients)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions)
        .map_err(|_| "TLS 1.2 and TLS 1.3 cannot both be disabled")?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    Ok(Arc::new(config).into())
}

fn identity(path: &Path) -> Result<CertifiedKey, String> {
    let (chain, key) = (read(path, "certificate")?, read(path, "unencrypted private key")?.swap_remove(0));
    let key = provider()
        .key_provider
        .load_private_key(key)
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let identity = CertifiedKey::new(chain, key);
    // rustls cannot parse the version 1 certificates that `openssl x509 -req` makes, but it can send them.
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(format!("{}: the key is not that of the first certificate", path.display()))
        }
        _ => Ok(identity),
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn client_verifier(clients: &ClientCertificates) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let mut roots = RootCertStore::empty();
    for certificate in read(&clients.authorities, "certificate")? {
        roots.add(certificate).map_err(|error| format!("{}: {error}", clients.authorities.display()))?;
    }
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    if let Some(revoked) = &clients.revoked {
        builder = builder.with_crls(read(revoked, "revocation list")?).only_check_end_entity_revocation();
    }
    if clients.optional {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(|error| format!("cannot check client certificates: {error}"))
}

/// Every object of one kind in a PEM file; there has to be one.
fn read<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, String> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<T>, pem::Error>>) {
        Ok(objects) if objects.is_empty() => Err(format!("{} holds no {kind} in PEM format", path.display())),
        Ok(objects) => Ok(objects),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

/// Whether the client opens with a TLS handshake record. Read as a MongoDB header, those bytes would be
/// a first message of over 64 KB, which no handshake is. `None` if the client leaves without a word.
pub async fn is_offered(stream: &TcpStream) -> std::io::Result<Option<bool>> {
    let mut start = [0; 3];
    let length = stream.peek(&mut start).await?;
    Ok((length > 0).then_some(matches!(start[..length], [0x16] | [0x16, 3] | [0x16, 3, 1..=4])))
}
