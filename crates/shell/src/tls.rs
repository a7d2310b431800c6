//! TLS for the shell's connection. The system's authorities are not read: `--tlsCAFile` names them.

use std::fmt::Display;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pulkdb_value::{Code, Error, Result, ensure, error};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme, StreamOwned,
};

use crate::connection::Stream;

#[derive(Clone, Default)]
pub struct Tls {
    pub enabled: bool,
    pub authorities: Option<PathBuf>,
    pub certificate_key: Option<PathBuf>,
    pub any_certificate: bool,
    pub any_name: bool,
}

impl Tls {
    pub fn wrap(&self, socket: TcpStream, name: &str) -> Result<Box<dyn Stream>> {
        // Naming a certificate asks for TLS as clearly as `--tls` does.
        if !self.enabled && self.authorities.is_none() && self.certificate_key.is_none() {
            return Ok(Box::new(socket));
        }
        ensure!(
            self.authorities.is_some() || self.any_certificate,
            Code::BadValue,
            "TLS needs --tlsCAFile, to check the server's certificate"
        );
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.authorities {
            roots.add_parsable_certificates(certificates(path)?);
        }
        #[expect(deprecated, reason = "the server uses ring too, which needs only a C compiler to build")]
        let provider = rustls::crypto::ring::default_provider();
        let verifier = Verifier {
            roots: (!self.any_certificate).then_some(roots),
            any_name: self.any_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(failed)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.certificate_key {
            Some(path) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|fault| unreadable(path, fault))?;
                builder
                    .with_client_auth_cert(certificates(path)?, key)
                    .map_err(|fault| unreadable(path, fault))?
            }
            None => builder.with_no_client_auth(),
        };
        let name = ServerName::try_from(name.to_owned()).map_err(failed)?;
        Ok(Box::new(StreamOwned::new(ClientConnection::new(config.into(), name).map_err(failed)?, socket)))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|fault| unreadable(path, fault))
}

fn failed(fault: impl Display) -> Error {
    error!(Code::BadValue, "cannot set up TLS: {fault}")
}

fn unreadable(path: &Path, fault: impl Display) -> Error {
    failed(format_args!("{}: {fault}", path.display()))
}

/// rustls's usual checks, less those that the user turned off.
#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<RootCertStore>,
    any_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if let Some(roots) = &self.roots {
            let leaf = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, self.algorithms.all)?;
            if !self.any_name {
                verify_server_name(&leaf, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
