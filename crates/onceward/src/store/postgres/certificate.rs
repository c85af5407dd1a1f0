//! What libpq accepts of a server's certificate, and the rules of the web do not.

use rustls::CertificateError;
use rustls::pki_types::{ServerName, UnixTime};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_CE_SUBJECT_ALT_NAME;

pub(super) fn check_dates(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

/// Whether it has no alternative names, and its common name is the host's. PostgreSQL's manual makes such ones.
pub(super) fn has_only_common_name(der: &[u8], host: &ServerName<'_>) -> bool {
    let Ok(certificate) = Certificate::from_der(der) else {
        return false;
    };
    let signed = certificate.tbs_certificate;
    let mut extensions = signed.extensions.iter().flatten();
    if extensions.any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
        return false;
    }
    let mut attributes = signed.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(common_name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else {
        return false;
    };
    let written = common_name.value.value();
    written.eq_ignore_ascii_case(host.to_str().as_bytes())
}
