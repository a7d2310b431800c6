//! TLS, with the certificates that `certificates/generate.sh` makes.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pulkdb::{ClientCertificates, Config, Server, Tls};
use pulkdb_testkit::Request;
use pulkdb_value::doc;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::connect;

fn pem(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/server/certificates/{name}.pem"))
}

fn start(change: impl FnOnce(&mut Tls)) -> Result<Server, pulkdb::StartError> {
    let mut config = Config::in_memory();
    change(config.tls.insert(Tls::new(pem("server"))));
    Server::start(config)
}

fn answers(mut stream: impl Read + Write) -> bool {
    let ping = Request::new("admin", &doc! { "ping": 1 });
    stream.write_all(ping.as_bytes()).and_then(|()| stream.read_exact(&mut [0; 16])).is_ok()
}

fn answers_in_clear(server: &Server) -> bool {
    answers(connect(server).socket())
}

/// Whether the server answers a client that shows this certificate.
#[expect(deprecated, reason = "the provider is ring, as in the server")]
fn answers_over_tls(server: &Server, identity: Option<&str>) -> bool {
    let certificate = |name| CertificateDer::from_pem_file(pem(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("authority")).unwrap();
    let builder = ClientConfig::builder().with_root_certificates(roots);
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some(name) => builder
            .with_client_auth_cert(vec![certificate(name)], PrivateKeyDer::from_pem_file(pem(name)).unwrap())
            .unwrap(),
    };
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    answers(StreamOwned::new(session, connect(server).socket()))
}

#[test]
fn the_mode_decides_about_clients_without_tls() {
    for required in [true, false] {
        let server = start(|tls| tls.required = required).unwrap();
        assert!(answers_over_tls(&server, None));
        assert_eq!(answers_in_clear(&server), !required);
    }
}

#[test]
fn client_certificates_must_come_from_the_authority() {
    for optional in [true, false] {
        let clients = ClientCertificates { authorities: pem("authority"), revoked: None, optional };
        let server = start(|tls| tls.client_certificates = Some(clients)).unwrap();
        assert!(answers_over_tls(&server, Some("client")));
        assert!(!answers_over_tls(&server, Some("stranger")));
        assert_eq!(answers_over_tls(&server, None), optional);
    }
}

#[test]
fn a_file_without_a_key_is_named() {
    let error = start(|tls| tls.certificate_key_file = pem("authority")).err().unwrap().to_string();
    assert!(error.ends_with("authority.pem holds no unencrypted private key in PEM format"), "{error}");
}
