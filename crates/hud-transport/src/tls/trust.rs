//! Who a server says that it is, and whom a client believes.

use std::io;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::ring::cipher_suite;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore,
    ServerConfig, ServerConnection, SignatureScheme,
};

use super::Session;

/// A server's certificates and key.
#[derive(Clone)]
pub struct Identity(Arc<ServerConfig>);

impl Identity {
    /// Both are PEM. The server's own certificate comes first.
    pub fn new(certificates: &[u8], key: &[u8]) -> io::Result<Self> {
        let chain = certificates_in(certificates)?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| io::Error::other("the key is not in PEM, or has a passphrase"))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                Error::InconsistentKeys(_) => io::Error::other("the key is another certificate's"),
                error => io::Error::other(error),
            })?;
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config)))
    }

    pub fn session(&self) -> io::Result<Session> {
        ServerConnection::new(self.0.clone()).map(Session::new).map_err(io::Error::other)
    }
}

/// What a client asks of one server.
#[derive(Clone)]
pub struct Trust {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Trust {
    /// The server must pass each that is given. `authorities` is PEM, and `fingerprint` a SHA-256.
    pub fn new(
        host: &str,
        authorities: Option<&[u8]>,
        fingerprint: Option<[u8; 32]>,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let known = authorities.map(certificates_in).transpose()?.unwrap_or_default();
        let (mut roots, provider) = (RootCertStore::empty(), provider());
        roots.add_parsable_certificates(known.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                known,
                roots,
                fingerprint,
                algorithms,
            }))
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self { config: Arc::new(config), name })
    }

    pub fn session(&self) -> io::Result<Session> {
        let connection = ClientConnection::new(self.config.clone(), self.name.clone());
        connection.map(Session::new).map_err(io::Error::other)
    }
}

/// ring has no post-quantum key exchange. aws-lc has, but would add megabytes to every image.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() })
}

fn certificates_in(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = found.ok().filter(|it| !it.is_empty());
    found.ok_or_else(|| io::Error::other("there is no certificate in PEM"))
}

#[derive(Debug)]
struct Verifier {
    known: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    fingerprint: Option<[u8; 32]>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.fingerprint.is_some_and(|it| it != digest(&SHA256, certificate).as_ref()) {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let is_only_pinned = self.fingerprint.is_some() && self.known.is_empty();
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        );
        // The very certificate that the client was given needs no signer, but must be in date.
        let needs_no_signer = is_only_pinned || self.known.contains(certificate);
        if !needs_no_signer || signed.as_ref().is_err_and(is_out_of_date) {
            signed?;
        }
        if !is_only_pinned {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Dates are checked before all else, so another error means that they are right.
fn is_out_of_date(error: &Error) -> bool {
    use CertificateError::*;
    matches!(
        error,
        Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } | BadEncoding
        )
    )
}

/// Says why a handshake failed, if that was for what the server sent and not for a lost connection.
pub(crate) fn refusal(error: &io::Error) -> Option<String> {
    use CertificateError::*;
    let reason = match error.get_ref()?.downcast_ref::<Error>()? {
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "its certificate has expired",
        Error::InvalidCertificate(ApplicationVerificationFailure) => {
            "its certificate has another fingerprint"
        }
        Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)) => {
            "its certificate is not signed by an authority that this client trusts"
        }
        Error::InvalidMessage(_) => "it does not speak TLS",
        other => return Some(other.to_string()),
    };
    Some(reason.into())
}
