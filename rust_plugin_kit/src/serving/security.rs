//! Who may call a plugin: where it listens, its TLS, the launch secret and the bridge's tokens.

use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use http::HeaderMap;
use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use super::tokens::{Claims, KeySource, Verifier};
use crate::pb;

pub enum Address {
    Unix(PathBuf),
    Tcp(String, u16),
}

pub struct Security {
    pub address: Address,
    pub tls: TlsFiles,
    secret: Vec<u8>,
    verifier: Option<Arc<Verifier>>,
}

impl Security {
    /// Reads the PLUGBRIDGE_* variables. An error says which one it cannot serve with.
    pub fn from_environment(text: &str) -> Result<Self, String> {
        let insecure = ["1", "true"].contains(&setting("INSECURE").to_lowercase().as_str());
        let Some(address) = parse_address(text) else {
            return Err(format!(
                r#"PLUGBRIDGE_ADDRESS is {text:?}; it must be "unix:/path" or "127.0.0.1:PORT"."#
            ));
        };
        let tls = TlsFiles::from_environment()?;
        let verifier = verifier(insecure)?;
        let protected = tls.identity.is_some() && (tls.client_ca.is_some() || verifier.is_some());
        let exposed = matches!(&address, Address::Tcp(host, _) if !is_loopback(host));
        if exposed && !protected && !insecure {
            return Err(format!(
                "PLUGBRIDGE_ADDRESS is {text:?}, which is not a loopback address, and a plugin believes \
                 what it is told about its caller. Set PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY, with \
                 PLUGBRIDGE_TLS_CLIENT_CA or PLUGBRIDGE_JWKS_URL; or PLUGBRIDGE_INSECURE=1 if you trust \
                 everyone on the network."
            ));
        }
        let secret = std::env::var_os("PLUGBRIDGE_SECRET")
            .unwrap_or_default()
            .into_vec();
        Ok(Self {
            address,
            tls,
            secret,
            verifier,
        })
    }

    fn check_secret(&self, headers: &HeaderMap) -> Result<(), Status> {
        let offered = headers
            .get("plugbridge-secret")
            .map(|value| value.as_bytes());
        if self.secret.is_empty() || bool::from(offered.unwrap_or_default().ct_eq(&self.secret)) {
            return Ok(());
        }
        Err(Status::unauthenticated(
            "plugbridge-secret is missing or wrong",
        ))
    }

    /// Checks an RPC's secret and token. There are no claims if this plugin checks no tokens.
    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Option<Claims>, Status> {
        self.check_secret(headers)?;
        let Some(verifier) = &self.verifier else {
            return Ok(None);
        };
        let header = headers
            .get("authorization")
            .and_then(|value| value.to_str().ok());
        let header = header.unwrap_or_default();
        let token = header.strip_prefix("Bearer ").unwrap_or(header);
        Ok(Some(verifier.claims(token).await?))
    }

    /// A call's token must name its caller.
    pub fn check_caller(&self, claims: Option<&Claims>, caller: &pb::Caller) -> Result<(), Status> {
        if self.verifier.is_none() || claims.is_some_and(|claims| names(claims, caller)) {
            return Ok(());
        }
        Err(Status::permission_denied(
            "the bridge's token is not for this caller",
        ))
    }
}

fn names(claims: &Claims, caller: &pb::Caller) -> bool {
    let same = claims.tenant.as_ref() == Some(&caller.tenant_id) && claims.sub == caller.user_id;
    let granted: Vec<&str> = claims.scope.split_whitespace().collect();
    same && caller
        .scopes
        .iter()
        .all(|scope| granted.contains(&scope.as_str()))
}

/// A value that is not Unicode still counts as set, so that it cannot turn a check off.
pub fn setting(name: &str) -> String {
    let value = std::env::var_os(format!("PLUGBRIDGE_{name}"));
    value.unwrap_or_default().to_string_lossy().into()
}

fn parse_address(text: &str) -> Option<Address> {
    if let Some(path) = text.strip_prefix("unix:") {
        let path = path.strip_prefix("//").unwrap_or(path);
        return (!path.is_empty()).then(|| Address::Unix(path.into()));
    }
    let (host, port) = text.rsplit_once(':')?;
    let port = port.parse().ok()?;
    let host = host.trim_matches(['[', ']']);
    (!host.is_empty() && port != 0).then(|| Address::Tcp(host.into(), port))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

fn verifier(insecure: bool) -> Result<Option<Arc<Verifier>>, String> {
    let settings = ["JWKS_URL", "ISSUER", "AUDIENCE"].map(setting);
    if settings.iter().all(String::is_empty) {
        return Ok(None);
    }
    if settings.iter().any(String::is_empty) {
        return Err(
            "Checking the bridge's tokens needs PLUGBRIDGE_JWKS_URL, PLUGBRIDGE_ISSUER, and \
                    PLUGBRIDGE_AUDIENCE, which is this plugin's id in the bridge's configuration."
                .into(),
        );
    }
    let [url, issuer, audience] = settings;
    let Some(source) = key_source(&url, insecure) else {
        return Err(
            "PLUGBRIDGE_JWKS_URL must be https://, file://, or http:// on loopback.".into(),
        );
    };
    Ok(Some(Arc::new(Verifier::new(source, issuer, audience))))
}

fn key_source(url: &str, insecure: bool) -> Option<KeySource> {
    if let Some(path) = url.strip_prefix("file://") {
        let path = percent_encoding::percent_decode_str(path)
            .decode_utf8()
            .ok()?;
        return Some(KeySource::File(path.as_ref().into()));
    }
    let url: http::Uri = url.parse().ok()?;
    let trusted_network = url.scheme_str()? == "http" && (insecure || is_loopback(url.host()?));
    (url.scheme_str()? == "https" || trusted_network).then_some(KeySource::Http(url))
}

#[derive(Clone)]
pub struct TlsFiles {
    identity: Option<Identity>,
    client_ca: Option<Certificate>,
}

impl TlsFiles {
    fn from_environment() -> Result<Self, String> {
        let client_ca = read_pem("TLS_CLIENT_CA")?.map(Certificate::from_pem);
        let identity = match (read_pem("TLS_CERT")?, read_pem("TLS_KEY")?) {
            (Some(certificate), Some(key)) => Some(Identity::from_pem(certificate, key)),
            (None, None) if client_ca.is_none() => None,
            _ => return Err("TLS needs both PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY.".into()),
        };
        Ok(Self {
            identity,
            client_ca,
        })
    }

    pub fn for_server(&self) -> Option<ServerTlsConfig> {
        let config = ServerTlsConfig::new().identity(self.identity.clone()?);
        choose_cryptography();
        match self.client_ca.clone() {
            Some(authority) => Some(config.client_ca_root(authority)),
            None => Some(config),
        }
    }

    pub fn for_client(&self) -> ClientTlsConfig {
        choose_cryptography();
        let config = match self.client_ca.clone() {
            Some(authority) => ClientTlsConfig::new().ca_certificate(authority),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match self.identity.clone() {
            Some(identity) => config.identity(identity),
            None => config,
        }
    }
}

/// rustls panics if the author's dependencies bring a second provider and none was chosen.
/// A choice that the author has made stands.
fn choose_cryptography() {
    let _ = ring_provider().install_default();
}

/// rustls deprecates ring for its lack of post-quantum key exchange. The alternative, aws-lc, is
/// a large C library that every plugin would have to compile.
#[allow(deprecated)]
pub fn ring_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read_pem(name: &str) -> Result<Option<String>, String> {
    let path = setting(name);
    if path.is_empty() {
        return Ok(None);
    }
    match std::fs::read_to_string(path) {
        Ok(text) if text.contains("-----BEGIN") => Ok(Some(text)),
        Ok(_) => Err(format!("PLUGBRIDGE_{name} names a file that is not PEM.")),
        Err(error) => Err(format!(
            "PLUGBRIDGE_{name} must be the path of a PEM file: {error}."
        )),
    }
}
