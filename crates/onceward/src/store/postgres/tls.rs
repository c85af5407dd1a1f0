//! TLS to the server, with the three levels of trust that `sslmode` can ask for.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate;
use super::options::Options;
use crate::store::StoreError;
use crate::store::backend::Result;

const TLS_VERSIONS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

/// The `ssl…` options, which mean what they mean to libpq.
pub(super) struct Tls {
    pub(super) mode: SslMode,
    trust: Trust,
    client: Option<ClientCertificate>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

/// Which certificates to accept.
enum Trust {
    Anyone,
    /// Those issued under the roots in this file.
    Issuer(PathBuf),
    /// Those for the host's name, issued under the roots in this file or else the system's.
    Host(Option<PathBuf>),
}

struct ClientCertificate {
    chain: PathBuf,
    key: PathBuf,
}

impl Tls {
    pub(super) fn read(options: &mut Options) -> Result<Self> {
        let (mode, trust) = mode_and_trust(options)?;
        let revoked = options.take_file("sslcrl", ".postgresql/root.crl")?;
        let revoked_folder = options.take("sslcrldir")?;
        // libpq too reads these lists only where it checks the issuer.
        if !matches!(trust, Trust::Anyone) {
            let why = "is not supported, so a revoked certificate would pass: remove it";
            if let Some(file) = revoked {
                return Err(options.fault("sslcrl", format_args!("({}) {why}", file.display())));
            }
            if revoked_folder.is_some() {
                return Err(options.fault("sslcrldir", why));
            }
        }
        let client = client_certificate(options)?;
        Ok(Self {
            mode,
            trust,
            client: client.filter(|_| mode != SslMode::Disable),
            versions: versions(options)?,
            sends_name: options.take_number("sslsni", 0..=1)? != Some(0),
        })
    }

    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        let mut own_roots = Vec::new();
        let roots = match &self.trust {
            Trust::Anyone => None,
            Trust::Issuer(file) | Trust::Host(Some(file)) => {
                own_roots = certificates_in(file, "sslrootcert")?;
                Some(root_store(own_roots.clone(), &file.display().to_string())?)
            }
            Trust::Host(None) => {
                let roots = rustls_native_certs::load_native_certs().certs;
                Some(root_store(roots, "the system")?)
            }
        };
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Arc::new(Verifier {
            roots,
            own_roots,
            check_name: matches!(self.trust, Trust::Host(_)),
            algorithms: provider.signature_verification_algorithms,
        });
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(StoreError::permanent)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &self.client {
            None => builder.with_no_client_auth(),
            Some(ClientCertificate { chain, key }) => {
                let chain = certificates_in(chain, "sslcert")?;
                let secret = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| unreadable("sslkey", key, error))?;
                builder
                    .with_client_auth_cert(chain, secret)
                    .map_err(|error| unreadable("sslkey", key, error))?
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.sends_name;
        Ok(MakeRustlsConnect::new(config))
    }
}

fn mode_and_trust(options: &mut Options) -> Result<(SslMode, Trust)> {
    let mode = options.take("sslmode")?;
    let roots = options.take_file("sslrootcert", ".postgresql/root.crt")?;
    if roots.as_deref() == Some(Path::new("system")) {
        return match mode.as_deref() {
            None | Some("verify-full") => Ok((SslMode::Require, Trust::Host(None))),
            Some(_) => Err(options.fault(
                "sslrootcert",
                "is `system`, which needs sslmode=verify-full",
            )),
        };
    }
    let issuer = roots.clone().map_or(Trust::Anyone, Trust::Issuer);
    match mode.as_deref().unwrap_or("prefer") {
        "verify-full" => Ok((SslMode::Require, Trust::Host(roots))),
        "verify-ca" if roots.is_none() => {
            Err(options.fault("sslmode", "is verify-ca, which needs sslrootcert=FILE"))
        }
        "verify-ca" | "require" => Ok((SslMode::Require, issuer)),
        // node-postgres's word, which some hosts hand out.
        "no-verify" => Ok((SslMode::Require, Trust::Anyone)),
        "prefer" | "allow" => Ok((SslMode::Prefer, issuer)),
        "disable" => Ok((SslMode::Disable, Trust::Anyone)),
        _ => Err(options.fault(
            "sslmode",
            "is disable, allow, prefer, require, verify-ca or verify-full",
        )),
    }
}

fn client_certificate(options: &mut Options) -> Result<Option<ClientCertificate>> {
    let chain = options.take_file("sslcert", ".postgresql/postgresql.crt")?;
    let key = options.take_file("sslkey", ".postgresql/postgresql.key")?;
    match options.take("sslcertmode")?.as_deref() {
        None | Some("allow") => {}
        Some("disable") => return Ok(None),
        Some(_) => return Err(options.fault("sslcertmode", "is allow or disable")),
    }
    match (chain, key) {
        (Some(chain), Some(key)) => Ok(Some(ClientCertificate { chain, key })),
        (Some(_), None) => Err(options.fault("sslcert", "needs sslkey")),
        (None, _) => Ok(None),
    }
}

fn versions(options: &mut Options) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let mut minor_version = |name, default| {
        let Some(text) = options.take(name)? else {
            return Ok(default);
        };
        let is_named = |version: &&str| version.eq_ignore_ascii_case(&text);
        let found = TLS_VERSIONS.iter().position(is_named);
        found.ok_or_else(|| options.fault(name, "is TLSv1.2 or TLSv1.3"))
    };
    let least = minor_version("ssl_min_protocol_version", 2)?;
    let most = minor_version("ssl_max_protocol_version", 3)?;
    let mut versions = Vec::new();
    for (minor, version) in [(3, &TLS13), (2, &TLS12)] {
        if (least..=most).contains(&minor) {
            versions.push(version);
        }
    }
    if versions.is_empty() {
        let why = "is at least TLSv1.2, and at least the minimum";
        return Err(options.fault("ssl_max_protocol_version", why));
    }
    Ok(versions)
}

fn certificates_in(file: &Path, option: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(option, file, error))
}

fn unreadable(option: &str, file: &Path, error: impl Display) -> StoreError {
    let file = file.display();
    StoreError::permanent(format_args!("cannot read {option} {file}: {error}"))
}

fn root_store(certificates: Vec<CertificateDer<'_>>, source: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(StoreError::permanent(format_args!(
            "{source} has no root certificate: set sslrootcert to a PEM file"
        )));
    }
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    /// Those in `sslrootcert`.
    own_roots: Vec<CertificateDer<'static>>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        if self.own_roots.iter().any(|root| **root == **certificate) {
            // A self-signed certificate mostly calls itself an authority, which a chain's end must not.
            certificate::check_dates(certificate, now)?;
        } else {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        let is_named_the_old_way =
            !self.own_roots.is_empty() && certificate::has_only_common_name(certificate, name);
        if self.check_name && !is_named_the_old_way {
            rustls::client::verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
